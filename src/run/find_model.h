#pragma once

#include "base/error.h"

namespace trainer {

// The model file that --run and --best name. Throws Error.
fs::path find_model(const fs::path& run, bool best);

}  // namespace trainer
