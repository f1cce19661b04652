#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/large_memory.h"
#include "base/triple.h"

namespace trainer {

// Rows of the 3x4 matrix that takes (x, y, z, 1) in voxels to RAS millimetres.
using Affine = std::array<std::array<double, 4>, 3>;

struct Grid {
  Int3 shape{};
  Affine affine{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}};

  // NIfTI's pixdim, where it agrees with the affine, and otherwise 0. An oblique affine has it only with rounding
  // errors.
  Real3 stated_spacing{};
};

// Channels one after another, each with x varying fastest.
template <class T>
struct Volume {
  Volume() = default;
  Volume(const Int3& volume_shape, std::int64_t channel_count) : shape(volume_shape), channels(channel_count) {
    const auto count = static_cast<std::size_t>(product(shape) * channels);
    reserve_large(voxels, count);
    voxels.resize(count);
  }

  std::span<T> channel(std::int64_t index) { return std::span(voxels).subspan(index * product(shape), product(shape)); }
  std::span<const T> channel(std::int64_t index) const {
    return std::span(voxels).subspan(index * product(shape), product(shape));
  }

  bool operator==(const Volume&) const = default;

  Int3 shape{};
  std::int64_t channels = 0;
  std::vector<T> voxels;
};

// A volume that something else owns.
template <class T>
struct VolumeView {
  VolumeView() = default;
  VolumeView(const Int3& volume_shape, std::int64_t channel_count, std::span<const T> data)
      : shape(volume_shape), channels(channel_count), voxels(data) {}
  VolumeView(const Volume<T>& volume) : VolumeView(volume.shape, volume.channels, volume.voxels) {}

  std::span<const T> channel(std::int64_t index) const {
    return voxels.subspan(index * product(shape), product(shape));
  }

  Int3 shape{};
  std::int64_t channels = 0;
  std::span<const T> voxels;
};

using Image = Volume<float>;
using Mask = Volume<std::uint8_t>;  // class numbers, from 0 without gaps

using Labels = Volume<std::uint16_t>;  // as a label file has them

// Labels as a file.
struct MaskFile {
  std::string ending;  // of its name
  std::string contents;
};

constexpr std::uint8_t ignored_class = 255;  // in a Mask: a voxel that nobody annotated

// Limits on a scan, far above real ones. They turn a damaged header into a refusal instead of an allocation.
constexpr std::int64_t most_voxels = std::int64_t{1} << 32;
constexpr std::int64_t most_channels = 64;
constexpr std::int64_t longest_axis = 32767;  // all that a NIfTI-1 mask can have
constexpr std::size_t most_classes = ignored_class;
constexpr int largest_label = 65535;

}  // namespace trainer
