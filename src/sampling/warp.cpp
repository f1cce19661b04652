#include "sampling/warp.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/simd.h"

// A row of the patch is made in stretches. For each, the places to read are worked out in vectors, and then read one by
// one, since gather instructions are no faster than that on most CPUs. Places outside the scan are moved into it, and
// get no weight.
namespace trainer {
namespace {

constexpr int longest_stretch = 128;

template <class T>
using Lanes = std::array<T, longest_stretch>;

using Offset = std::uint32_t;
static_assert(most_voxels - 1 <= UINT32_MAX);

// Voxel i of `count` lies at start + i * step in the scan.
struct Stretch {
  std::array<float, 3> start;
  std::array<float, 3> step;
  int count;

  float place(int i, int axis) const { return start[axis] + (static_cast<float>(i) * step[axis]); }
};

// What a loop over voxels needs of a scan's shape, in the types that it computes in.
struct Extent {
  explicit Extent(const Int3& shape) {
    for (int axis = 0; axis < 3; ++axis) {
      size[axis] = static_cast<float>(shape[axis]);
      stride[axis] = static_cast<Offset>(stride_of(shape, axis));
    }
  }

  std::array<float, 3> size{};
  std::array<Offset, 3> stride{};
};

class Nearest {
 public:
  void aim(const Stretch stretch, const Extent extent) {
    simd::each(stretch.count, [&](int i) {
      int inside = 1;
      const auto along = [&](int axis) {
        const float from_edge = stretch.place(i, axis) + 0.5F;
        inside &= static_cast<int>(from_edge >= 0) & static_cast<int>(from_edge < extent.size[axis]);
        return extent.stride[axis] * static_cast<int>(simd::clamp(from_edge, 0, extent.size[axis] - 1));
      };
      offsets[i] = along(0) + along(1) + along(2);
      inside_[i] = inside;
    });
  }

  template <class T>
  void read(const T* data, const Extent& /*extent*/, int count, T outside, T* out) const {
#pragma GCC unroll 4
    for (int i = 0; i < count; ++i) out[i] = data[offsets[i]];
    // A line enters and leaves a box once.
    int first = 0;
    for (; first < count && inside_[first] == 0; ++first) out[first] = outside;
    for (int last = count - 1; last > first && inside_[last] == 0; --last) out[last] = outside;
  }

  Lanes<Offset> offsets{};

 private:
  Lanes<int> inside_{};
};

class Trilinear {
 public:
  void aim(const Stretch stretch, const Extent extent) {
    simd::each(stretch.count, [&](int i) {
      const auto along = [&](int axis) {
        const float place = stretch.place(i, axis);
        const auto lower = static_cast<int>(simd::clamp(place, 0, simd::max(extent.size[axis] - 2, 0)));
        const float beyond = place - static_cast<float>(lower);
        lower_[axis][i] = simd::max(0, 1 - std::abs(beyond));
        upper_[axis][i] = simd::min(extent.size[axis] - 1, 1) * simd::max(0, 1 - std::abs(beyond - 1));
        return extent.stride[axis] * lower;
      };
      offsets[i] = along(0) + along(1) + along(2);
    });
  }

  void read(const float* data, const Extent& extent, int count, float outside, float* out) {
    extent.size[0] > 1 ? read_corners<2>(data, extent, count) : read_corners<1>(data, extent, count);
    simd::each(count, [&](int i) {
      const auto blend = [&](int axis, float a, float b) { return (lower_[axis][i] * a) + (upper_[axis][i] * b); };
      const auto along_x = [&](int edge) { return blend(0, edges_[edge][i][0], edges_[edge][i][1]); };
      out[i] = blend(2, blend(1, along_x(0), along_x(1)), blend(1, along_x(2), along_x(3)));
    });
    if (outside == 0) return;
    simd::each(count, [&](int i) {
      const auto inside = [&](int axis) { return lower_[axis][i] + upper_[axis][i]; };
      out[i] += outside * (1 - (inside(0) * inside(1) * inside(2)));
    });
  }

  Lanes<Offset> offsets{};

 private:
  // A cell's eight corners are four edges along x, each of which is one load.
  template <std::size_t width>
  void read_corners(const float* data, const Extent& extent, int count) {
    const std::size_t y = extent.size[1] > 1 ? extent.stride[1] : 0;
    const std::size_t z = extent.size[2] > 1 ? extent.stride[2] : 0;
    for (int i = 0; i < count; ++i) {
      const float* cell = data + offsets[i];
      std::memcpy(edges_[0][i].data(), cell, width * sizeof(float));
      std::memcpy(edges_[1][i].data(), cell + y, width * sizeof(float));
      std::memcpy(edges_[2][i].data(), cell + z, width * sizeof(float));
      std::memcpy(edges_[3][i].data(), cell + y + z, width * sizeof(float));
    }
  }

  std::array<Lanes<float>, 3> lower_{};  // weights, by axis
  std::array<Lanes<float>, 3> upper_{};
  std::array<Lanes<std::array<float, 2>>, 4> edges_{};
};

Stretch stretch_at(const Placement& placement, const Int3& first, std::int64_t count) {
  Stretch stretch{.start = {}, .step = {}, .count = static_cast<int>(std::min<std::int64_t>(count, longest_stretch))};
  for (int i = 0; i < 3; ++i) {
    double start = placement.origin[i];
    for (int axis = 0; axis < 3; ++axis) start += static_cast<double>(first[axis]) * placement.axes[axis][i];
    stretch.start[i] = static_cast<float>(start);
    stretch.step[i] = static_cast<float>(placement.axes[0][i]);
  }
  return stretch;
}

// How far on in the scan a voxel's place will be in three slices of the patch.
std::int64_t lookahead(const Placement& placement, const Int3& shape) {
  std::int64_t voxels = 0;
  for (int axis = 0; axis < 3; ++axis) voxels += std::llround(3 * placement.axes[2][axis]) * stride_of(shape, axis);
  return voxels;
}

// A rotated row crosses the scan's, so the CPU cannot foresee the reads. Waiting for them would take most of the time.
template <class T>
void prefetch(std::span<const T> channel, const Lanes<Offset>& offsets, int count, std::int64_t ahead) {
  const auto base = std::bit_cast<std::uintptr_t>(channel.data()) + (ahead * sizeof(T));  // may be outside the scan
#pragma GCC unroll 4
  for (int i = 0; i < count; i += 3) __builtin_prefetch(std::bit_cast<const void*>(base + (offsets[i] * sizeof(T))));
}

template <class Reader, class T>
Volume<T> warp_with(const VolumeView<T>& volume, const Placement& placement, const Int3& patch,
                    std::span<const T> padding = {}) {
  Volume<T> result(patch, volume.channels);
  simd::run([&] {
    const Extent extent(volume.shape);
    const std::int64_t ahead = lookahead(placement, volume.shape);
    Reader reader;
    for (std::int64_t z = 0; z < patch[2]; ++z) {
      for (std::int64_t y = 0; y < patch[1]; ++y) {
        for (std::int64_t x = 0; x < patch[0]; x += longest_stretch) {
          const Stretch stretch = stretch_at(placement, {x, y, z}, patch[0] - x);
          reader.aim(stretch, extent);
          for (std::int64_t c = 0; c < volume.channels; ++c) {
            if (patch[2] > 1) prefetch(volume.channel(c), reader.offsets, stretch.count, ahead);
            reader.read(volume.channel(c).data(), extent, stretch.count, padding.empty() ? T{} : padding[c],
                        &result.channel(c)[offset_of(patch, x, y, z)]);
          }
        }
      }
    }
  });
  return result;
}

bool is_whole(const Real3& values) {
  return std::ranges::all_of(values, [](double value) { return value == std::floor(value); });
}

}  // namespace

Image warp(const VolumeView<float>& image, const Placement& placement, const Int3& patch,
           std::span<const float> padding) {
  const bool on_voxels = is_whole(placement.origin) && std::ranges::all_of(placement.axes, is_whole);
  return on_voxels ? warp_with<Nearest>(image, placement, patch, padding)
                   : warp_with<Trilinear>(image, placement, patch, padding);
}

Mask warp(const VolumeView<std::uint8_t>& mask, const Placement& placement, const Int3& patch) {
  return warp_with<Nearest>(mask, placement, patch);
}

}  // namespace trainer
