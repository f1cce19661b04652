#pragma once

#include "run/process.h"

namespace trainer {

struct ExportOptions {
  fs::path run;
  fs::path output;
  bool best = false;
};

// Writes a model's weights and a config.json for its reference implementation in Python. Throws Error.
void run_export(const ExportOptions& options, Process& process);

}  // namespace trainer
