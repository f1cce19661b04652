#pragma once

#include <map>

#include "image/class_set.h"
#include "image/volume.h"

// Connected components, in which voxels that share a corner are connected.
namespace trainer {

// For each value but 0, the number of voxels in its smallest component.
std::map<int, std::int64_t> smallest_components(Labels labels);

// Turns each component of these classes together into background if it has fewer than `least_voxels`. The largest
// always stays.
void remove_small_components(Mask& mask, const ClassSet& classes, double least_voxels);

// The same for each of these classes by itself, in one pass.
void remove_small_components(Mask& mask, const std::map<int, double>& least_voxels_by_class);

}  // namespace trainer
