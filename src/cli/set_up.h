#pragma once

#include "base/json.h"
#include "config/config.h"

namespace trainer {

// Fills in what depends on this machine and is still on `auto`: device, precision, threads, workers and cache.
void resolve_for_machine(Config& config);

Json program_versions();

}  // namespace trainer
