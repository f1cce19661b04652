#pragma once

#include <string>

#include "checkpoint/run_folder.h"

namespace trainer {

// The run as one HTML file, which has no script and fetches nothing. Throws Error if no run has been there.
std::string render_report(const RunFolder& folder);

}  // namespace trainer
