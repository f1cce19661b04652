#pragma once

#include <vector>

#include "image/geometry.h"
#include "image/volume.h"

// An image's rough layout of bright and dark, which can be compared between scans of any size.
namespace trainer {

// The means of 4x4x4 equal blocks of the first channel within `box`, z-scored. They are all 0 if the box is blank.
std::vector<float> thumbnail_of(const Image& image, const Box& box);

std::vector<float> reorient_thumbnail(const std::vector<float>& thumbnail, const Orientation& orientation);

}  // namespace trainer
