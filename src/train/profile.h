#pragma once

#include <functional>

#include "train/run.h"

namespace trainer {

// Calls `step` under LibTorch's profiler, and writes the run's profile.json in Chrome's trace format. If the profiler
// fails, the step is taken all the same, with a warning.
Json profile_step(const Run& run, const std::function<Json()>& step);

}  // namespace trainer
