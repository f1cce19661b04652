#pragma once

#include <string>
#include <vector>

#include "checkpoint/run_folder.h"

namespace trainer {

// One HTML file with the curves, the results and the differing config keys of several runs. A cross-validation's folder
// stands for its folds. Throws Error.
std::string render_side_by_side(const std::vector<fs::path>& folders);

}  // namespace trainer
