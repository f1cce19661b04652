#include "run/describe.h"

#include <fmt/ranges.h>

namespace trainer {

std::string describe_run(const CheckedRun& run) {
  const auto& [config, manifest, cases] = run;
  const Plan& plan = manifest.plan;
  const Architecture& architecture = architecture_of(plan);
  const RunDescription task = task_of(plan).describe(manifest);
  return fmt::format(
      "{} cases to train on and {} to validate, {}; {}; {} steps of {} {} of {}, with {}; {} on {}, {} threads{}",
      manifest.count(Role::training), manifest.count(Role::validation), task.data,
      architecture.describe ? architecture.describe(plan, config) : architecture.name, config.train.steps,
      config.train.batch_size, task.samples,
      fmt::join(std::span(plan.patch).first(task_of(plan).network_io(plan).input.dimensions), "x"),
      name_of(config.optimizer.kind), name_of(config.compute.precision), config.compute.device, config.compute.threads,
      task.details);
}

}  // namespace trainer
