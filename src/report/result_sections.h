#pragma once

#include <string>

#include "base/error.h"

namespace trainer {

// The HTML for a finished run's or cross-validation's results: Dice over the cases, or a confusion matrix. Empty if
// there are none.
std::string result_sections(const fs::path& folder);

}  // namespace trainer
