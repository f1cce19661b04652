#pragma once

#include <functional>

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

// For an image that is too large to hold. Gives `take` each new slice along z, and asks `old_slice` for old ones in
// rising order, going back by one at most. Nearest or linear.
void resample_by_slices(const Int3& old_shape, const Int3& shape, const Interpolations& methods,
                        const std::function<const Image&(std::int64_t z)>& old_slice,
                        const std::function<void(std::int64_t z, const Image& slice)>& take);

}  // namespace trainer
