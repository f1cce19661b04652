#pragma once

#include <string>

#include "cache/prepared_case.h"

namespace trainer {

// A PNG of the slice that has the most foreground. The prediction is filled in, and any ground truth is outlined.
// `predicted` is on the source's reoriented grid, and `longer_side` is in pixels.
std::string draw_overlay(const PreparedCase& prepared, const Mask& predicted, double longer_side);

}  // namespace trainer
