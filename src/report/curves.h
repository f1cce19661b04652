#pragma once

#include "base/json.h"
#include "checkpoint/run_folder.h"
#include "report/chart.h"

// A run's curves over its steps.
namespace trainer {

// The loss, and then any parts of it.
std::vector<Series> loss_curves(const RunFolder& folder);

// One field of the events of one kind. A step that was measured again, after a resume or a rollback, keeps only its
// latest value.
Series event_curve(const std::vector<Json>& events, std::string_view kind, const Json::json_pointer& field,
                   std::string name);

// One for each class.
std::vector<Series> pseudo_dice_curves(const std::vector<Json>& events);

}  // namespace trainer
