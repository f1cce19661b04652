#include "dataset/topology_rules.h"

#include <algorithm>
#include <limits>
#include <span>

namespace trainer {

namespace {

std::optional<std::size_t> listed_stages(const ModelConfig& model) {
  if (model.features) return model.features->size();
  if (model.blocks) return model.blocks->size();
  if (model.kernels) return model.kernels->size();
  return model.strides ? std::optional(model.strides->size()) : std::nullopt;
}

}  // namespace

std::vector<StagePlan> plan_stages(const Int3& patch, const Real3& spacing, int dimensions, const ModelConfig& model,
                                   std::int64_t base_features) {
  const std::int64_t most_features = dimensions == 2 ? 512 : 320;
  constexpr std::array<std::int64_t, 8> usual_blocks{1, 3, 4, 6, 6, 6, 6, 6};
  const auto count = listed_stages(model);
  Int3 size = patch;
  Real3 step = spacing;
  StagePlan stage{.features = 0, .kernel = {1, 1, 1}, .stride = {1, 1, 1}};
  std::vector<StagePlan> stages;
  for (std::size_t level = 0; level < count.value_or(usual_blocks.size()); ++level) {
    stage.features = model.features ? (*model.features)[level] : std::min(base_features << level, most_features);
    if (model.encoder == Encoder::residual) stage.blocks = model.blocks ? (*model.blocks)[level] : usual_blocks[level];
    double finest_halvable = std::numeric_limits<double>::infinity();
    for (int axis = 0; axis < dimensions; ++axis) {
      if (step[axis] < 2 * std::ranges::min(std::span(step).first(dimensions))) stage.kernel[axis] = 3;
      if (size[axis] >= 8) finest_halvable = std::min(finest_halvable, step[axis]);
    }
    stages.push_back(stage);

    for (int axis = 0; axis < dimensions; ++axis) {
      stage.stride[axis] = size[axis] >= 8 && step[axis] < 2 * finest_halvable ? 2 : 1;
      if (model.strides && level + 1 < count) stage.stride[axis] = (*model.strides)[level + 1][axis];
      size[axis] = (size[axis] + stage.stride[axis] - 1) / stage.stride[axis];
      step[axis] *= static_cast<double>(stage.stride[axis]);
    }
    if (!count && stages.size() >= 2 && product(stage.stride) == 1) break;
  }
  stages.back().kernel = {3, 3, dimensions == 2 ? 1 : 3};
  for (std::size_t level = 0; model.kernels && level < stages.size(); ++level)
    stages[level].kernel = (*model.kernels)[level];
  return stages;
}

Int3 total_stride(const std::vector<StagePlan>& stages) {
  Int3 total{1, 1, 1};
  for (const StagePlan& stage : stages) {
    for (int axis = 0; axis < 3; ++axis) total[axis] *= stage.stride[axis];
  }
  return total;
}

std::int64_t feature_map_size(const Plan& plan) {
  std::int64_t voxels = product(plan.patch);
  std::int64_t total = 0;
  for (const StagePlan& stage : plan.stages) {
    voxels /= product(stage.stride);
    // On the way up there are the upsampled map, those of the convolutions, and the class scores.
    const std::int64_t down = stage.blocks > 0 ? (2 * stage.blocks) + 1 : 2;
    const std::int64_t up = stage.blocks > 0 ? 2 : 3;
    total += voxels * down * stage.features;
    if (&stage != &plan.stages.back()) total += voxels * ((up * stage.features) + plan.labeling.outputs());
  }
  return total;
}

}  // namespace trainer
