#pragma once

#include "dataset/check.h"

// Planning a run that classifies pictures. Both throw Error.
namespace trainer {

struct PictureClasses {
  Head head;
  std::vector<DatasetRecord> datasets;
};

// Classes with one name are one class. Gives each record its own.
PictureClasses merge_classes(const Collection& collection, std::vector<CaseRecord>& records);

// Fills in what `config` leaves on `auto`, as plan_run does. Its device and model.name must be resolved.
Plan plan_pictures(Head head, std::int64_t training_cases, Config& config);

}  // namespace trainer
