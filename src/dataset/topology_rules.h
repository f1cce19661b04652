#pragma once

#include <optional>
#include <vector>

#include "config/plan.h"

// nnU-Net's rules for the shape of the network.
namespace trainer {

// An axis is halved while it has 8 voxels and is within twice the finest spacing; coarser axes get kernel 1.
// Unless `model` lists them, there are as many stages as that allows, with features from `base_features` up.
std::vector<StagePlan> plan_stages(const Int3& patch, const Real3& spacing, int dimensions, const ModelConfig& model,
                                   std::int64_t base_features);

// What each side of the patch must be a multiple of.
Int3 total_stride(const std::vector<StagePlan>& stages);

// How many values the feature maps of one sample hold, which is nnU-Net's measure of memory.
std::int64_t feature_map_size(const Plan& plan);

}  // namespace trainer
