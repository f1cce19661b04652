#pragma once

#include "image/class_set.h"
#include "image/volume.h"

namespace trainer {

// Turns all but the largest connected component of these classes into background. Voxels that share a corner are
// connected.
void keep_largest_component(Mask& mask, const ClassSet& classes);

// The same for each of these classes by itself, in one pass.
void keep_largest_component_of_each(Mask& mask, const ClassSet& classes);

}  // namespace trainer
