#include "plan/resolution.h"

#include <algorithm>
#include <cmath>

#include "base/statistics.h"
#include "plan/preprocessing.h"
#include "plan/slices.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr double fewest_voxels_across_a_class = 10;
constexpr double least_gain = 1.5;  // in the volume that a patch covers

// The median thickness of the thinnest class; none if no case has any class.
std::optional<double> least_thickness(const std::vector<ClassOccurrences>& classes) {
  std::optional<double> least;
  for (const ClassOccurrences& occurrences : classes) {
    if (occurrences.by_case.empty()) continue;
    std::vector<double> thicknesses;
    thicknesses.reserve(occurrences.by_case.size());
    for (const auto& [name, here] : occurrences.by_case) thicknesses.push_back(here.thickness);
    least = std::min(least.value_or(INFINITY), percentile(thicknesses, 0.5));
  }
  return least;
}

}  // namespace

std::optional<Real3> coarser_spacing(const Preprocessing& preprocessing, const Int3& patch,
                                     const std::vector<CheckedCase>& cases,
                                     const std::vector<ClassOccurrences>& classes) {
  const Preprocessing input = network_input(preprocessing);
  const auto median_voxels = [&](const Real3& spacing) {
    Preprocessing tried = preprocessing;
    tried.spacing = to_scan_axes(spacing, input.slice_axis);
    const Real3 shape = to_network_axes(median_shape(cases, tried), input.slice_axis);
    return shape[0] * shape[1] * (input.dimensions == 2 ? 1 : shape[2]);
  };
  const double coarsest = least_thickness(classes).value_or(0) / fewest_voxels_across_a_class;
  // The finest axes grow first, so thick slices stay as they are until the other axes catch up.
  const auto coarsened = [&](Real3 spacing) {
    const auto axes = std::span(spacing).first(input.dimensions);
    while (median_voxels(spacing) > static_cast<double>(product(patch))) {
      const double finest = parse_number<double>(fmt::format("{:.3g}", 1.02 * std::ranges::min(axes))).value();
      if (finest > coarsest) break;
      for (double& value : axes) value = std::max(value, finest);
    }
    return spacing;
  };
  if (median_voxels(input.spacing) < least_gain * median_voxels(coarsened(input.spacing))) return std::nullopt;

  // nnU-Net's rule makes thick slices thinner than most scans have them, which is a waste while detail is given up.
  Real3 start = input.spacing;
  const Real3 native = to_network_axes(median_spacing(cases), input.slice_axis);
  for (int axis = 0; axis < input.dimensions; ++axis) start[axis] = std::max(start[axis], native[axis]);
  return to_scan_axes(coarsened(start), input.slice_axis);
}

}  // namespace trainer
