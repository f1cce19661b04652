#pragma once

#include <cmath>
#include <vector>

#include "config/plan.h"
#include "image/volume.h"
#include "task/segmentation/metrics.h"

namespace trainer {

// One step of postprocessing: it removes a target's connected components that are smaller than `least_volume`, but
// never its largest. Targets are given by their places in the labeling.
struct Cleanup {
  int target = 0;
  double least_volume = INFINITY;  // in cubic millimetres; by default, only the largest stays
};

// For the targets that a user names. Throws Error as find_targets does.
std::vector<Cleanup> keep_largest_of(const std::vector<std::string>& names, const Labeling& labeling,
                                     std::string_view key, ExitCode code = ExitCode::bad_config);

// What validation may choose from: for each target, a step that removes only specks that are far smaller than any
// component in the training masks. None for a plan that does not know their sizes.
std::vector<Cleanup> harmless_cleanups(const Plan& plan);

void postprocess(Mask& mask, const Grid& grid, const Labeling& labeling, const std::vector<Cleanup>& steps);

// Returns the targets whose mean Dice over `results` is higher with postprocessing. A case has its metrics without
// postprocessing under "classes", and if postprocessing all targets changes its mask, the new ones under
// "postprocessed". Afterwards "classes" holds those of the choice, and "postprocessed" is gone.
//
// Regions overlap, so removing part of one changes the others. They are postprocessed all or none.
std::vector<int> choose_postprocessing(CaseMetrics& results, const Labeling& labeling);

// As summarize_masks, after that choice. If it is for any, "postprocessing" and "mean_dice_without_postprocessing" say
// so.
Json summarize_with_postprocessing(CaseMetrics results, const Labeling& labeling, const std::vector<Cleanup>& tried);

// For Plan::postprocessing, and back. Reading throws UnknownName.
std::vector<Json> postprocessing_steps(const Labeling& labeling, const std::vector<Cleanup>& steps);
std::vector<Cleanup> cleanups_of(const Plan& plan, const Labeling& labeling);

}  // namespace trainer
