#include "plan/patch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "plan/preprocessing.h"
#include "plan/slices.h"

namespace trainer {
namespace {

constexpr std::int64_t cpu_memory_budget = std::int64_t{192} << 20;
constexpr std::int64_t least_side = 8;  // below which no axis is shrunk

Int3 round_up(Int3 shape, const Int3& multiple) {
  for (int axis = 0; axis < 3; ++axis)
    shape[axis] = (shape[axis] + multiple[axis] - 1) / multiple[axis] * multiple[axis];
  return shape;
}

// A cube in millimetres, cut to the median scan.
Int3 first_patch(const Preprocessing& input, const Real3& median) {
  const Real3& spacing = input.spacing;
  const double side = input.dimensions == 2 ? 2048 * std::sqrt(spacing[0] * spacing[1])
                                            : 256 * std::cbrt(spacing[0] * spacing[1] * spacing[2]);
  Int3 patch{1, 1, 1};
  for (int axis = 0; axis < input.dimensions; ++axis) {
    patch[axis] = std::llround(std::clamp(std::min(side / spacing[axis], median[axis]), 1.0, 2048.0));
  }
  return patch;
}

// The axis along which the patch covers most of the median scan. In a tie, the coarsest axis is the last choice.
std::optional<int> axis_to_shrink(const Int3& patch, const Real3& median, const Preprocessing& input) {
  Real3 spacing = input.spacing;
  if (input.dimensions == 2) spacing[2] = INFINITY;
  const int axis = std::ranges::max({0, 1, 2}, {}, [&](int each) {
    return std::pair(patch[each] > least_side ? static_cast<double>(patch[each]) / median[each] : 0,
                     each != coarsest_axis(spacing));
  });
  return patch[axis] > least_side ? std::optional(axis) : std::nullopt;
}

// Shrinks the patch by whole strides until one sample has no more activations than `budget`.
Int3 largest_patch(const Preprocessing& input, const Real3& median, double budget, const LimitsFor& limits_for) {
  Int3 wanted = first_patch(input, median);
  for (std::int64_t voxels_before = INT64_MAX;;) {
    const InputLimits limits = limits_for(wanted);
    const Int3 size = round_up(wanted, limits.multiple);
    if (static_cast<double>(limits.activation_size(size)) <= budget) return wanted;
    const auto axis = axis_to_shrink(size, median, input);
    if (!axis || product(size) >= std::exchange(voxels_before, product(size))) return wanted;
    // A smaller patch may have one stage less, and then the step is half as long.
    wanted = size;
    wanted[*axis] = std::max(size[*axis] - limits.multiple[*axis], least_side);
    wanted[*axis] = std::max(size[*axis] - limits_for(wanted).multiple[*axis], least_side);
  }
}

}  // namespace

void PatchKeys::bind(KeyBinder& key) {
  key("train.patch_size", size, codec::or_auto(codec::by_axis(codec::integer<std::int64_t>(1, 2048))));
  key("train.memory_budget", memory_budget, codec::or_auto(codec::size()));
}

PatchPlan plan_patch(const PatchKeys& keys, const ComputeConfig& compute, const Preprocessing& preprocessing,
                     const std::vector<CheckedCase>& cases, const LimitsFor& limits_for) {
  const Preprocessing input = network_input(preprocessing);
  const Real3 median = to_network_axes(median_shape(cases, preprocessing), preprocessing.slice_axis);
  const MemoryReference reference = limits_for(first_patch(input, median)).reference;
  PatchPlan plan{.is_for_cpu = compute.on_cpu() && !reference.is_requested};
  plan.memory_budget = keys.memory_budget.value_or(
      std::min(plan.is_for_cpu ? cpu_memory_budget : reference.memory, compute.memory_limit.value_or(INT64_MAX)));
  const double batch_budget = reference.activations * reference.batch_size * static_cast<double>(plan.memory_budget) /
                              static_cast<double>(reference.memory);
  const double sample_budget = batch_budget / (plan.is_for_cpu ? 2 : reference.least_batch_size);
  plan.wanted = keys.size ? with_z("train.patch_size", *keys.size, input.dimensions)
                          : largest_patch(input, median, sample_budget, limits_for);
  const InputLimits limits = limits_for(plan.wanted);
  plan.size = keys.size && !limits.is_strict ? plan.wanted : round_up(plan.wanted, limits.multiple);
  if (keys.size && plan.size != plan.wanted) {
    throw Error(ExitCode::bad_config, "train.patch_size is {}, but this network needs multiples of {}. Use {}.",
                plan.wanted, limits.multiple, plan.size);
  }

  const double scans_in_patch = static_cast<double>(product(plan.size)) / (median[0] * median[1] * median[2]);
  const auto scans = static_cast<double>(std::ranges::count_if(cases, &CheckedCase::informs_plan));
  const double most = std::min(batch_budget / static_cast<double>(limits.activation_size(plan.size)),
                               reference.dataset_fraction * scans / scans_in_patch);
  plan.batch_size = plan.is_for_cpu ? 2 : static_cast<int>(std::lround(std::clamp(most, 2.0, 65536.0)));
  plan.coverage = scans_in_patch * (input.dimensions == 2 ? median[2] : 1);
  for (int axis = 0; axis < 3; ++axis)
    plan.chance_of_voxel *= std::min(static_cast<double>(plan.size[axis]) / median[axis], 1.0);
  return plan;
}

}  // namespace trainer
