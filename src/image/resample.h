#pragma once

#include "image/volume.h"

// Resampling to another shape over the same extent: the outer faces of the outer voxels stay where they are.
namespace trainer {

enum class Interpolation { nearest, linear, cubic };  // cubic is the interpolating B-spline
using Interpolations = std::array<Interpolation, 3>;

Int3 shape_at_spacing(const Int3& shape, const Real3& spacing, const Real3& new_spacing);

// `method` on each axis, but nearest on one that is over three times coarser than the finest, before or after.
// Between thick slices, blending would invent anatomy.
Interpolations sparing_coarse_axis(Interpolation method, const Real3& spacing, const Real3& new_spacing);

// Each channel stays within its own least and greatest value.
Image resample(Image image, const Int3& shape, const Interpolations& methods);

// Each voxel takes the class with the most weight among its neighbours. Nearest or linear.
Mask resample(Mask mask, const Int3& shape, const Interpolations& methods);

// The channel with the highest score at each voxel of `shape`. Nearest or linear.
Mask resample_and_choose(const Image& scores, const Int3& shape, const Interpolations& methods);

}  // namespace trainer
