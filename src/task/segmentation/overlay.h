#pragma once

#include <string>

#include "cache/prepared_case.h"
#include "config/labeling.h"
#include "formats/figure.h"

namespace trainer {

Colour class_colour(int index);

// A PNG of the axial slice that has the most foreground, with a legend. The prediction is filled in, and any ground
// truth is outlined. As radiologists expect, the patient's right is on the left, and a scan that states its orientation
// has its sides marked. `predicted` is on the source's reoriented grid, and `longer_side` is in pixels.
// With a `focus` on that grid, only the foreground in it counts, and it gets a white frame.
std::string draw_overlay(const PreparedCase& prepared, const Mask& predicted, const Labeling& labeling,
                         double longer_side, const std::optional<Box>& focus = {});

}  // namespace trainer
