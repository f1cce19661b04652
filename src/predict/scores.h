#pragma once

#include <map>
#include <string>

#include "config/plan.h"

namespace trainer {

// By case: {"classes"} from measure_agreement, and perhaps its "dataset" and the head's "probabilities" and "answers".
using Scores = std::map<std::string, Json>;

// {"mean_dice", "classes", "cases"}, with "datasets" if there are several and "classification" for a head.
// As in nnU-Net, a class's figure is the mean over the cases that have one, and mean_dice is the mean over classes.
// With nothing to average, a value is null.
Json summarize(const Scores& scores, const Labeling& labeling = {});

// A summary as a table for people.
std::string format_summary(const Json& summary);

}  // namespace trainer
