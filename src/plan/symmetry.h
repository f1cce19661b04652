#pragma once

#include <vector>

#include "dataset/check.h"

namespace trainer {

// The axes along which a mirrored case could pass for another case of the dataset: left to right in a head or an
// ultrasound image, and both axes of a retina or a tissue section. Along any other axis, cases look clearly less alike
// when one of them is mirrored, or some label keeps to one side. With too few cases to tell, there is no such axis.
std::vector<int> symmetric_axes(const std::vector<CheckedCase>& cases);

}  // namespace trainer
