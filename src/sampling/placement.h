#pragma once

#include "base/random.h"
#include "cache/prepared_case.h"
#include "sampling/augmentation.h"
#include "sampling/warp.h"

namespace trainer {

// Draws where a patch lies, and how it is rotated, scaled, moved and mirrored. With `on_foreground` it is centred on a
// voxel of one of the case's classes, as far as the scan's edges allow; a case without foreground gets any place. In a
// case with ignored voxels, any place means one that is centred on an annotated voxel.
Placement draw_placement(const PreparedCase& prepared, const Int3& patch, bool on_foreground,
                         const Augmentation& augment, Key key);

}  // namespace trainer
