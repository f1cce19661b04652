#include "base/log.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "run/config.h"
#include "run/describe.h"
#include "run/training.h"

namespace trainer {

void train_command(Process& process, const ConfigOptions& options) {
  const RequestedConfig requested = load_run_config(options.file, options.assignments);
  const auto result = run_training(requested, process);
  if (!result) return;
  if (!requested.data.fold) log::warn("data.fold is all, so these metrics are from the training cases");
  log::info("finished; the model is {}", RunFolder{requested.output}.model());
  print(result->task->format_summary(result->summary));
}

void check_command(Process& process, const ConfigOptions& options) {
  const auto [resumes, run] = check_training(load_run_config(options.file, options.assignments), process.heartbeat());
  print(fmt::format("Ready to {}: {}\n", resumes ? "resume" : "start", describe_run(run)));
}

}  // namespace trainer
