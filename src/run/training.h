#pragma once

#include <optional>

#include "run/process.h"
#include "task/task.h"

// Calls throw Error, and Stopped for a stop request.
namespace trainer {

struct TrainingResult {
  const Task* task;
  Json summary;  // of the last validation
};

// Starts or resumes the run in `requested.output`, as this process's rank, and trains it to its end. A run that has
// finished is left as it is. Only rank 0 gets a result.
std::optional<TrainingResult> run_training(const RequestedConfig& requested, Process& process);

struct CheckResult {
  bool resumes;
  CheckedRun run;
};

// Finds the faults that run_training would. It writes nothing, so it can run beside the run that it checks.
CheckResult check_training(const RequestedConfig& requested, Heartbeat& heartbeat);

}  // namespace trainer
