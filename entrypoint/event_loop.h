#pragma once

#include "entrypoint/options.h"

namespace trainer::init {

// Runs the command to its end, and returns the init's exit code. It makes the system calls; Supervisor decides.
// Throws UsageError, before the command starts, and std::system_error.
int run_event_loop(const Options& options);

}  // namespace trainer::init
