#include "run/new_run.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/log.h"
#include "base/random.h"
#include "dataset/label_map.h"
#include "dataset/split.h"
#include "model/fine_tuning.h"
#include "plan/preprocessing.h"
#include "run/config.h"
#include "run/machine.h"

namespace trainer {
namespace {

// Gives `run` its manifest and its config.
void plan_run(CheckedRun& run, const Task& task, const Planning& planning, const MachineConfig& machine) {
  const RequestedConfig& requested = planning.requested;
  Manifest manifest;
  manifest.cases = split_cases(run.cases, requested.data.fold);
  manifest.plan.task = task.name();
  manifest.plan.architecture = planning.architecture.name;
  if (requested.network_file) manifest.plan.script = checksum(read_script(*requested.network_file, ""));
  Choices choices = task.plan(planning, manifest);
  choices["model.name"] = planning.architecture.name;
  run.config = resolve_config(requested, machine, choices);

  manifest.run_id = unique_name();
  manifest.versions = program_versions();
  manifest.requested = requested.values.to_sections();
  manifest.config = run.config.values.to_sections();
  manifest.first_steps = run.config.train.steps;
  manifest.first_micro_batch = run.config.train.micro_batch_size();
  if (planning.initial_weights.are_given()) manifest.first_weights = planning.initial_weights.checksum();
  manifest.declarations = checksum_of_declarations(planning.collection);
  run.manifest = std::move(manifest);
}

// The files that the user brings must fit the plan.
void check_network(const CheckedRun& run, InitialWeights& initial_weights, Heartbeat& heartbeat) {
  const Config& config = run.config;
  if (!config.init_from && !config.network_file) return;
  heartbeat.enter("building the model", config.guards.step_deadline);
  const Plan& plan = run.manifest.plan;
  const auto network = architecture_of(plan).build(
      {.plan = plan, .io = task_of(plan).network_io(plan), .device = "cpu", .file = config.network_file.value_or("")});
  if (config.init_from) load_pretrained(*network, initial_weights.tensors(), initial_weights.path());
}

void warn_of_idle_settings(const CheckedRun& run) {
  const Config& config = run.config;
  if (config.schedule.warmup_steps >= config.train.steps) {
    log::warn("train.warmup_steps is {}, so the whole run is warm-up", config.schedule.warmup_steps);
  }
  if (config.validation.tta && run.manifest.plan.mirror_axes.empty()) {
    log::warn("validation.mirror (test-time augmentation) has no effect, since training does not mirror");
  }
}

CheckedRun new_run(const RequestedConfig& requested, const MachineConfig& machine, InitialWeights& initial_weights,
                   bool prepares, Heartbeat& heartbeat) {
  const Collection collection = list_cases(requested.data, machine.cache);
  const Task& task = task_for(collection);
  const Architecture& architecture = choose_architecture(requested, task);
  CheckedRun run;
  run.cases = check_cases(collection, requested, read_keys<PreprocessingKeys>(requested.values).normalization,
                          prepares ? machine.cache : "", heartbeat);
  check_leaks(run.cases, assign_roles(run.cases, requested.data.fold));
  const auto faults = [&] {
    return std::ranges::count_if(run.cases, [](const CheckedCase& c) { return c.fault.has_value(); });
  };
  // A case that fails only against the plan, or while it is prepared, changes the plan like any other bad one.
  for (std::int64_t known = -1; known != faults();) {
    known = faults();
    try {
      plan_run(run, task, {requested, machine.compute, architecture, collection, run.cases, initial_weights}, machine);
    } catch (const Error&) {
      report_faults(run.cases, requested.data.on_bad_case);  // they are the likelier cause
      throw;
    }
    if (known != faults()) continue;
    report_faults(run.cases, requested.data.on_bad_case);
    check_network(run, initial_weights, heartbeat);
    if (prepares) task.prepare(run, heartbeat);
  }
  task.review(run);
  warn_of_idle_settings(run);
  return run;
}

}  // namespace

CheckedRun check_new_run(const RequestedConfig& requested, const MachineConfig& machine,
                         InitialWeights& initial_weights, Heartbeat& heartbeat) {
  return new_run(requested, machine, initial_weights, /*prepares=*/false, heartbeat);
}

CheckedRun prepare_new_run(const RequestedConfig& requested, const MachineConfig& machine,
                           InitialWeights& initial_weights, Heartbeat& heartbeat) {
  return new_run(requested, machine, initial_weights, /*prepares=*/true, heartbeat);
}

}  // namespace trainer
