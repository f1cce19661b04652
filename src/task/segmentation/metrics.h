#pragma once

#include <map>
#include <string>

#include "config/labeling.h"

namespace trainer {

// By case: {"classes"} from compute_mask_metrics, and perhaps its "dataset", the keys of the classes that are
// "not_annotated" in it, and the head's "probabilities" and "answers".
using CaseMetrics = std::map<std::string, Json>;

// {"mean_dice", "classes", "cases"}, with "datasets" if there are several and "classification" for a head.
// As in nnU-Net, a class's metric is the mean over the cases that have one, and mean_dice is the mean over classes.
// With nothing to average, a value is null. A class has "lesions" where LesionScores apply, and "cl_dice" if it is thin
// in most cases.
Json summarize_masks(const CaseMetrics& results, const Labeling& labeling = {});

// Takes each case's "confusions", from count_confusions, out of `results`. Returns {"class", "predicted_as",
// "fraction"} wherever a tenth or more of one class's voxels were predicted as another class.
Json take_confusions(CaseMetrics& results, const Labeling& labeling);

// A summary as a table for people.
std::string format_mask_summary(const Json& summary);

}  // namespace trainer
