#include "sampling/warp.h"

#include <algorithm>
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

  // Calls `body(i, place)` for each voxel, with its place along one axis.
  template <class Body>
  void along(int axis, Body body) const {
    simd::each(count,
               [&, first = start[axis], each = step[axis]](int i) { body(i, first + (static_cast<float>(i) * each)); });
  }
};

Offset stride_of(const Int3& shape, int axis) {
  return static_cast<Offset>(Int3{1, shape[0], shape[0] * shape[1]}[axis]);
}

class Nearest {
 public:
  void aim(const Stretch& stretch, const Int3& shape) {
    offsets_.fill(0);
    inside_.fill(1);
    for (int axis = 0; axis < 3; ++axis) {
      const auto size = static_cast<float>(shape[axis]);
      const Offset stride = stride_of(shape, axis);
      stretch.along(axis, [&](int i, float place) {
        const float from_edge = place + 0.5F;
        offsets_[i] += stride * static_cast<int>(simd::clamp(from_edge, 0, size - 1));
        inside_[i] &= static_cast<int>(from_edge >= 0) & static_cast<int>(from_edge < size);
      });
    }
  }

  template <class T>
  void read(const T* data, const Int3& /*shape*/, int count, T* out) const {
    for (int i = 0; i < count; ++i) out[i] = data[offsets_[i]];
    simd::each(count, [&](int i) { out[i] = inside_[i] != 0 ? out[i] : T{}; });
  }

 private:
  Lanes<Offset> offsets_{};
  Lanes<int> inside_{};
};

class Trilinear {
 public:
  void aim(const Stretch& stretch, const Int3& shape) {
    offsets_.fill(0);
    for (int axis = 0; axis < 3; ++axis) {
      const auto last = static_cast<float>(std::max<std::int64_t>(shape[axis] - 2, 0));
      const float has_upper = shape[axis] > 1 ? 1 : 0;
      const Offset stride = stride_of(shape, axis);
      stretch.along(axis, [&](int i, float place) {
        const auto lower = static_cast<int>(simd::clamp(place, 0, last));
        const float beyond = place - static_cast<float>(lower);
        offsets_[i] += stride * lower;
        lower_[axis][i] = simd::max(0, 1 - std::abs(beyond));
        upper_[axis][i] = has_upper * simd::max(0, 1 - std::abs(beyond - 1));
      });
    }
  }

  void read(const float* data, const Int3& shape, int count, float* out) {
    shape[0] > 1 ? read_corners<2>(data, shape, count) : read_corners<1>(data, shape, count);
    simd::each(count, [&](int i) {
      const auto blend = [&](int axis, float a, float b) { return (lower_[axis][i] * a) + (upper_[axis][i] * b); };
      const auto along_x = [&](int edge) { return blend(0, edges_[edge][i][0], edges_[edge][i][1]); };
      out[i] = blend(2, blend(1, along_x(0), along_x(1)), blend(1, along_x(2), along_x(3)));
    });
  }

 private:
  // A cell's eight corners are four edges along x, each of which is one load.
  template <std::size_t width>
  void read_corners(const float* data, const Int3& shape, int count) {
    const std::size_t y = shape[1] > 1 ? stride_of(shape, 1) : 0;
    const std::size_t z = shape[2] > 1 ? stride_of(shape, 2) : 0;
    for (int i = 0; i < count; ++i) {
      const float* cell = data + offsets_[i];
      std::memcpy(edges_[0][i].data(), cell, width * sizeof(float));
      std::memcpy(edges_[1][i].data(), cell + y, width * sizeof(float));
      std::memcpy(edges_[2][i].data(), cell + z, width * sizeof(float));
      std::memcpy(edges_[3][i].data(), cell + y + z, width * sizeof(float));
    }
  }

  Lanes<Offset> offsets_{};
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

template <class Reader, class T>
Volume<T> warp_with(const VolumeView<T>& volume, const Placement& placement, const Int3& patch) {
  Volume<T> result(patch, volume.channels);
  simd::run([&] {
    Reader reader;
    for (std::int64_t z = 0; z < patch[2]; ++z) {
      for (std::int64_t y = 0; y < patch[1]; ++y) {
        for (std::int64_t x = 0; x < patch[0]; x += longest_stretch) {
          const Stretch stretch = stretch_at(placement, {x, y, z}, patch[0] - x);
          reader.aim(stretch, volume.shape);
          for (std::int64_t c = 0; c < volume.channels; ++c) {
            reader.read(volume.channel(c).data(), volume.shape, stretch.count,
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

Image warp(const VolumeView<float>& image, const Placement& placement, const Int3& patch) {
  const bool on_voxels = is_whole(placement.origin) && std::ranges::all_of(placement.axes, is_whole);
  return on_voxels ? warp_with<Nearest>(image, placement, patch) : warp_with<Trilinear>(image, placement, patch);
}

Mask warp(const VolumeView<std::uint8_t>& mask, const Placement& placement, const Int3& patch) {
  return warp_with<Nearest>(mask, placement, patch);
}

}  // namespace trainer
