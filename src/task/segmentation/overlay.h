#pragma once

#include <string>

#include "cache/prepared_case.h"

namespace trainer {

using Colour = std::array<std::uint8_t, 3>;  // red, green and blue
Colour class_colour(int index);

// A PNG of the slice that has the most foreground. The prediction is filled in, and any ground truth is outlined.
// `predicted` is on the source's reoriented grid, and `longer_side` is in pixels.
std::string draw_overlay(const PreparedCase& prepared, const Mask& predicted, double longer_side);

}  // namespace trainer
