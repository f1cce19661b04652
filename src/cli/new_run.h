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

// Splits and plans. `config` is resolved for the machine. Bad cases are left out: report them first.
Manifest plan_manifest(const Config& requested, Config config, const Collection& collection,
                       const std::vector<CheckedCase>& cases);

// Checks, plans and prepares. `config` is resolved for the machine.
CheckedRun prepare_new_run(const Config& requested, const Config& config, Heartbeat& heartbeat);

std::string describe(const Manifest& manifest);

}  // namespace trainer
