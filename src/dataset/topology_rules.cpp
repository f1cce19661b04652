#include "dataset/topology_rules.h"

#include <algorithm>
#include <limits>

namespace trainer {

std::vector<StagePlan> plan_stages(const Int3& patch, const Real3& spacing,
                                   const std::optional<std::vector<std::int64_t>>& features,
                                   std::int64_t base_features) {
  constexpr std::int64_t most_features = 320;
  constexpr std::size_t most_stages = 8;
  Int3 size = patch;
  Real3 step = spacing;
  StagePlan stage{.features = 0, .kernel = {1, 1, 1}, .stride = {1, 1, 1}};
  std::vector<StagePlan> stages;
  while (stages.size() < (features ? features->size() : most_stages)) {
    stage.features = features ? (*features)[stages.size()] : std::min(base_features << stages.size(), most_features);
    double finest_halvable = std::numeric_limits<double>::infinity();
    for (int axis = 0; axis < 3; ++axis) {
      if (step[axis] < 2 * std::ranges::min(step)) stage.kernel[axis] = 3;
      if (size[axis] >= 8) finest_halvable = std::min(finest_halvable, step[axis]);
    }
    stages.push_back(stage);

    for (int axis = 0; axis < 3; ++axis) {
      stage.stride[axis] = size[axis] >= 8 && step[axis] < 2 * finest_halvable ? 2 : 1;
      size[axis] = (size[axis] + stage.stride[axis] - 1) / stage.stride[axis];
      step[axis] *= static_cast<double>(stage.stride[axis]);
    }
    if (!features && stages.size() >= 2 && product(stage.stride) == 1) break;
  }
  stages.back().kernel = {3, 3, 3};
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
    // Two maps on the way down; on the way up, the upsampled one, two more and the class scores.
    const bool bottom = &stage == &plan.stages.back();
    total += voxels * (bottom ? 2 * stage.features : (5 * stage.features) + std::ssize(plan.preprocessing.classes));
  }
  return total;
}

}  // namespace trainer
