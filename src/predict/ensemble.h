#pragma once

#include <vector>

#include "predict/patch_model.h"

namespace trainer {

// The mean of the members' scores, over the patch and its mirror images along each combination of `mirror_axes`.
// It calls `between` before each pass through a network.
PatchModel as_ensemble(std::vector<PatchModel> members, const std::vector<int>& mirror_axes,
                       std::function<void()> between);

// The plan under which two models can predict together. Throws Error, naming both files, if there is none.
Plan common_plan(Plan first, const fs::path& first_file, const Plan& other, const fs::path& other_file);

}  // namespace trainer
