#include "base/log.h"
#include "cli/commands.h"
#include "cli/print.h"
#include "run/config.h"
#include "run/cross_validation.h"
#include "run/describe.h"
#include "run/finish.h"
#include "run/fold_summary.h"
#include "run/training.h"

namespace trainer {

void train_command(Process& process, const ConfigOptions& options) {
  const RequestedConfig requested = load_run_config(options.file, options.assignments);
  const auto result = run_training(requested, training_ranks_from_environment(), process);
  if (!result) return;
  if (!requested.data.fold) log::warn("data.fold is all, so these metrics are from the training cases");
  log::info("finished; the model is {}", RunFolder{requested.output}.model());
  print(result->task->format_summary(result->summary));
}

void crossval_command(Process& process, const ConfigOptions& options, const std::vector<std::string>& arguments) {
  const RequestedConfig requested = load_run_config(options.file, options.assignments);
  const auto summary = run_cross_validation(requested, arguments, process);
  if (!summary) return;
  log::info("all folds have finished; their summary is {}", CrossValidationFolder{requested.output}.summary());
  print(format_fold_summary(*summary));
}

void finish_command(Process& process, const fs::path& folder, const std::vector<std::string>& assignments) {
  const auto [task, summary] = finish_run({folder}, assignments, process);
  log::info("finished at step {}; the model is {}", to_line(summary.at("step")), RunFolder{folder}.model());
  print(task->format_summary(summary));
}

void check_command(Process& process, const ConfigOptions& options) {
  const auto [resumes, run] = check_training(load_run_config(options.file, options.assignments), process.heartbeat());
  print(fmt::format("Ready to {}: {}\n", resumes ? "resume" : "start", describe_run(run)));
  print(task_of(run.manifest.plan).describe_cases(run));
  process.heartbeat().enter("estimating", run.config.guards.step_deadline);
  print(describe_needs(run));
}

}  // namespace trainer
