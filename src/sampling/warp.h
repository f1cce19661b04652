#pragma once

#include "image/volume.h"

namespace trainer {

// Where a patch lies in its scan: patch voxel (x, y, z) is at origin + x * axes[0] + y * axes[1] + z * axes[2].
// Crop, rotation, zoom and mirroring are all in this one map.
struct Placement {
  Real3 origin{};
  std::array<Real3, 3> axes{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
};

// Both read only the voxels under the patch. The first is trilinear, the second nearest. Outside the scan, each channel
// has its value in `padding`, or 0 if that is empty.
Image warp(const VolumeView<float>& image, const Placement& placement, const Int3& patch,
           std::span<const float> padding = {});
Mask warp(const VolumeView<std::uint8_t>& mask, const Placement& placement, const Int3& patch);

}  // namespace trainer
