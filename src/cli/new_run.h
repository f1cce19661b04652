#pragma once

#include <vector>

#include "checkpoint/manifest.h"
#include "dataset/check.h"

namespace trainer {

// A run with its cases as they are now, in the manifest's order.
struct CheckedRun {
  Manifest manifest;
  std::vector<CheckedCase> cases;
};

// Both check, split and plan; the first writes nothing, and the second also prepares. `config` is resolved for the
// machine.
CheckedRun check_new_run(const Config& requested, const Config& config, Heartbeat& heartbeat);
CheckedRun prepare_new_run(const Config& requested, const Config& config, Heartbeat& heartbeat);

}  // namespace trainer
