#pragma once

#include "run/process.h"

namespace trainer {

struct SelfTestResult {
  std::string subject;
  std::string outcome;
  bool passed = true;
};

// Trains a small U-Net on synthetic scans for a few steps, on the device that a run would choose. It compares the first
// step with LibTorch's own operators on the CPU, and repeats all steps bit for bit. Throws Error if it cannot start.
std::vector<SelfTestResult> run_self_test(Process& process);

}  // namespace trainer
