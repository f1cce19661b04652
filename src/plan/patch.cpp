#include "plan/patch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "plan/preprocessing.h"

namespace trainer {
namespace {

constexpr std::int64_t gpu_memory_budget = std::int64_t{8} << 30;
constexpr std::int64_t cpu_memory_budget = std::int64_t{448} << 20;

// For one sample of a batch of two. nnU-Net takes 560 million values to fill 8 GB.
double activation_budget(std::int64_t memory) { return 560e6 * static_cast<double>(memory) / 0x1p33; }

Int3 round_up(Int3 shape, const Int3& multiple) {
  for (int axis = 0; axis < 3; ++axis)
    shape[axis] = (shape[axis] + multiple[axis] - 1) / multiple[axis] * multiple[axis];
  return shape;
}

// Starts from a cube in millimetres, cut to the median scan, and shrinks the axis that covers most of that scan.
Int3 largest_patch(const Preprocessing& preprocessing, const Real3& median, double budget,
                   const LimitsFor& limits_for) {
  const Real3& spacing = preprocessing.spacing;
  const double side = preprocessing.dimensions == 2 ? 2048 * std::sqrt(spacing[0] * spacing[1])
                                                    : 256 * std::cbrt(spacing[0] * spacing[1] * spacing[2]);
  Int3 wanted{};
  for (int axis = 0; axis < 3; ++axis) {
    wanted[axis] = std::llround(std::clamp(std::min(side / spacing[axis], median[axis]), 1.0, 2048.0));
  }
  const auto fits = [&] {
    const InputLimits limits = limits_for(wanted);
    return static_cast<double>(limits.activation_size(round_up(wanted, limits.multiple))) <= budget;
  };
  while (!fits() && std::ranges::max(wanted) > 8) {
    --wanted[std::ranges::max({0, 1, 2}, {},
                              [&](int a) { return wanted[a] > 8 ? static_cast<double>(wanted[a]) / median[a] : 0; })];
  }
  return wanted;
}

}  // namespace

void PatchKeys::bind(KeyBinder& key) {
  key("train.patch_size", size, codec::or_auto(codec::by_axis(codec::integer<std::int64_t>(1, 2048))));
  key("train.memory_budget", memory_budget, codec::or_auto(codec::size()));
}

PatchPlan plan_patch(const PatchKeys& keys, const ComputeConfig& compute, const Preprocessing& preprocessing,
                     const std::vector<CheckedCase>& cases, const LimitsFor& limits_for) {
  PatchPlan plan;
  plan.memory_budget = keys.memory_budget.value_or(
      std::min(compute.on_cpu() ? cpu_memory_budget : gpu_memory_budget, compute.memory_limit.value_or(INT64_MAX)));
  const double budget = activation_budget(plan.memory_budget);
  const Real3 median = median_shape(cases, preprocessing.spacing);
  plan.wanted = keys.size ? with_z("train.patch_size", *keys.size, preprocessing.dimensions)
                          : largest_patch(preprocessing, median, budget, limits_for);
  const InputLimits limits = limits_for(plan.wanted);
  plan.size = keys.size && !limits.is_strict ? plan.wanted : round_up(plan.wanted, limits.multiple);
  if (keys.size && plan.size != plan.wanted) {
    throw Error(ExitCode::bad_config, "train.patch_size is {}, but this network needs multiples of {}. Use {}.",
                plan.wanted, limits.multiple, plan.size);
  }

  // A GPU takes as many samples as the budget holds, but no more than a twentieth of the dataset.
  const double fitting = 2 * budget / static_cast<double>(limits.activation_size(plan.size));
  const double voxels =
      static_cast<double>(std::ranges::count_if(cases, &CheckedCase::informs_plan)) * median[0] * median[1] * median[2];
  const double most = std::min(fitting, voxels / 20 / static_cast<double>(product(plan.size)));
  plan.batch_size = compute.on_cpu() ? 2 : static_cast<int>(std::lround(std::clamp(most, 2.0, 1024.0)));
  return plan;
}

}  // namespace trainer
