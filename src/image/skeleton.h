#pragma once

#include <functional>

#include "image/volume.h"

namespace trainer {

// The offsets of the centreline of a mask's voxels that are not 0, by the thinning of Lee, Kashyap and Chu (1994), with
// the same result as scikit-image's. `is_2d` says that the mask has no surface along z.
std::vector<std::int64_t> skeleton_of(const Mask& mask, bool is_2d, const std::function<void()>& tick);

}  // namespace trainer
