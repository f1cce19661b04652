#pragma once

#include <vector>

#include "config/plan.h"
#include "inference/predictor.h"

namespace trainer {

// From (output, ...) logits to the class of each voxel, as bytes.
using Vote = std::function<at::Tensor(const at::Tensor& logits)>;

// The mean of the members' logits, with test-time augmentation: the input is flipped along each combination of
// `mirror_axes`.
// It calls `between` before each pass through a network.
Predictor as_ensemble(std::vector<Predictor> members, const std::vector<int>& mirror_axes,
                      const std::function<void()>& between, Vote vote = {});

// The plan under which two models can form an ensemble, with the mirroring that both have and the milder
// postprocessing. Throws Error, naming both files, if there is none.
Plan common_plan(Plan first, Plan other);

}  // namespace trainer
