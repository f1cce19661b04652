#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "config/plan.h"

// A 2D network can take the slices of volumes. It sees the two axes in their plane as its x and y. A slice has one
// voxel along the third, so dropping that axis moves no voxel in memory. Without a slice axis, nothing here changes
// its argument.
namespace trainer {

// From the scan's axes to the network's: the value for the slice axis moves to z.
template <class T>
std::array<T, 3> to_network_axes(std::array<T, 3> values, std::optional<int> slice_axis) {
  if (slice_axis) std::rotate(values.begin() + *slice_axis, values.begin() + *slice_axis + 1, values.end());
  return values;
}

template <class T>
std::array<T, 3> to_scan_axes(std::array<T, 3> values, std::optional<int> slice_axis) {
  if (slice_axis) std::rotate(values.begin() + *slice_axis, values.end() - 1, values.end());
  return values;
}

// The data as the network sees it.
inline Preprocessing network_input(Preprocessing preprocessing) {
  if (preprocessing.slice_axis) preprocessing.dimensions = 2;
  preprocessing.spacing = to_network_axes(preprocessing.spacing, preprocessing.slice_axis);
  return preprocessing;
}

// A plan's mirror axes are the network's.
inline bool mirrors_scan_axis(const Plan& plan, int axis) {
  const int in_network = to_scan_axes(std::array{0, 1, 2}, plan.preprocessing.slice_axis)[axis];
  return std::ranges::count(plan.mirror_axes, in_network) > 0;
}

// The axis with the largest spacing. Of equal ones it is z, and then y.
inline int coarsest_axis(const Real3& spacing) {
  return std::ranges::max({2, 1, 0}, {}, [&](int axis) { return spacing[axis]; });
}

}  // namespace trainer
