#include "sampling/warp.h"

#include <algorithm>
#include <cmath>

namespace trainer {
namespace {

template <class T>
T voxel_or_zero(const T* data, const Int3& shape, std::int64_t x, std::int64_t y, std::int64_t z) {
  const bool inside = x >= 0 && y >= 0 && z >= 0 && x < shape[0] && y < shape[1] && z < shape[2];
  return inside ? data[offset_of(shape, x, y, z)] : T{};
}

// std::floor is a library call on baseline x86-64.
std::int64_t floor_to_index(double value) {
  const auto truncated = static_cast<std::int64_t>(value);
  return truncated - (value < static_cast<double>(truncated) ? 1 : 0);
}

template <class T>
T nearest(const T* data, const Int3& shape, const Real3& at) {
  return voxel_or_zero(data, shape, floor_to_index(at[0] + 0.5), floor_to_index(at[1] + 0.5),
                       floor_to_index(at[2] + 0.5));
}

float trilinear(const float* data, const Int3& shape, const Real3& at) {
  const Int3 low{floor_to_index(at[0]), floor_to_index(at[1]), floor_to_index(at[2])};
  const auto blend = [&](int axis, float a, float b) {
    return a + (static_cast<float>(at[axis] - static_cast<double>(low[axis])) * (b - a));
  };
  const auto along_x = [&](std::int64_t y, std::int64_t z) {
    return blend(0, voxel_or_zero(data, shape, low[0], y, z), voxel_or_zero(data, shape, low[0] + 1, y, z));
  };
  const auto along_y = [&](std::int64_t z) { return blend(1, along_x(low[1], z), along_x(low[1] + 1, z)); };
  return blend(2, along_y(low[2]), along_y(low[2] + 1));
}

template <auto read, class T>
Volume<T> warp_with(const VolumeView<T>& volume, const Placement& placement, const Int3& patch) {
  const auto along = [&](Real3 point, int axis, std::int64_t count) {
    for (int i = 0; i < 3; ++i) point[i] += static_cast<double>(count) * placement.axes[axis][i];
    return point;
  };
  Volume<T> result(patch, volume.channels);
  T* out = result.voxels.data();
  for (std::int64_t channel = 0; channel < volume.channels; ++channel) {
    const T* data = volume.channel(channel).data();
    for (std::int64_t z = 0; z < patch[2]; ++z) {
      for (std::int64_t y = 0; y < patch[1]; ++y) {
        const Real3 row = along(along(placement.origin, 2, z), 1, y);
        for (std::int64_t x = 0; x < patch[0]; ++x) *out++ = read(data, volume.shape, along(row, 0, x));
      }
    }
  }
  return result;
}

bool is_whole(const Real3& values) {
  return std::ranges::all_of(values, [](double value) { return value == std::floor(value); });
}

}  // namespace

Image warp(const VolumeView<float>& image, const Placement& placement, const Int3& patch) {
  const bool on_voxels = is_whole(placement.origin) && std::ranges::all_of(placement.axes, is_whole);
  return on_voxels ? warp_with<nearest<float>>(image, placement, patch) : warp_with<trilinear>(image, placement, patch);
}

Mask warp(const VolumeView<std::uint8_t>& mask, const Placement& placement, const Int3& patch) {
  return warp_with<nearest<std::uint8_t>>(mask, placement, patch);
}

}  // namespace trainer
