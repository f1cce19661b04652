#pragma once

#include <vector>

#include "config/plan.h"
#include "image/volume.h"
#include "task/segmentation/metrics.h"

// Postprocessing keeps only the largest connected component of some targets. Here they are given by their places in
// the labeling.
namespace trainer {

std::vector<int> all_targets(const Labeling& labeling);

void postprocess(Mask& mask, const Labeling& labeling, const std::vector<int>& targets);

// Returns the targets whose mean Dice over `results` is higher with postprocessing. A case has its metrics without
// postprocessing under "classes", and if postprocessing all targets changes its mask, the new ones under
// "postprocessed". Afterwards "classes" holds those of the choice, and "postprocessed" is gone.
//
// Regions overlap, so removing part of one changes the others. They are postprocessed all or none.
std::vector<int> choose_postprocessing(CaseMetrics& results, const Labeling& labeling);

// As summarize_masks, after that choice. If it is for any, "postprocessing" and "mean_dice_without_postprocessing" say
// so.
Json summarize_with_postprocessing(CaseMetrics results, const Labeling& labeling);

// For Plan::postprocessing, and back. Reading throws UnknownName.
std::vector<Json> postprocessing_steps(const Labeling& labeling, const std::vector<int>& targets);
std::vector<int> postprocessed_targets(const Plan& plan, const Labeling& labeling);

}  // namespace trainer
