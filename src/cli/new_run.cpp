#include "cli/new_run.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/log.h"
#include "checkpoint/model_file.h"
#include "cli/set_up.h"
#include "config/schema.h"
#include "dataset/planning.h"
#include "dataset/prepare.h"
#include "dataset/split.h"
#include "device/device.h"
#include "train/learner.h"

namespace trainer {

namespace {

Manifest plan_manifest(const Config& requested, Config config, const Collection& collection,
                       const std::vector<CheckedCase>& cases) {
  std::vector<CaseRecord> records = split_cases(cases, config.data.fold);
  Plan plan = plan_run(collection, cases, std::ranges::count(records, Role::training, &CaseRecord::role), config);
  return {.run_id = new_run_id(),
          .versions = program_versions(),
          .hardware = describe_hardware(config.device),
          .requested = requested,
          .config = config,
          .first_steps = config.train.steps.value(),
          .first_micro_batch = micro_batch_size(config.train),
          .first_weights = config.init_from ? checksum_of_weights(*config.init_from) : "",
          .plan = std::move(plan),
          .cases = std::move(records)};
}

void check_first_weights(const Manifest& manifest) {
  Config config = manifest.config;
  config.device = "cpu";
  if (config.init_from) Learner(config, manifest.plan).start();
}

// With no `cache`, nothing is prepared.
CheckedRun new_run(const Config& requested, const Config& config, const fs::path& cache, Heartbeat& heartbeat) {
  const Collection collection = list_cases(config.data.datasets);
  CheckedRun run{.manifest = {}, .cases = check_cases(collection, config, cache, heartbeat)};
  const auto faults = [&] {
    return std::ranges::count_if(run.cases, [](const CheckedCase& c) { return c.fault.has_value(); });
  };
  // A case that fails only against the plan, or while it is prepared, changes the plan like any other bad one.
  for (std::int64_t known = -1; known != faults();) {
    known = faults();
    report_faults(run.cases, config.data.on_bad_case);
    run.manifest = plan_manifest(requested, config, collection, run.cases);
    check_against_plan(run.cases, run.manifest.plan.preprocessing);
    if (known != faults()) continue;
    check_first_weights(run.manifest);
    if (!cache.empty()) prepare_cases(run.manifest, run.cases, heartbeat);
  }
  check_classes(run.cases, run.manifest);
  if (const TrainConfig& train = run.manifest.config.train; train.warmup_steps >= train.steps) {
    log::warn("train.warmup_steps is {}, so the whole run is warm-up", train.warmup_steps.value());
  }
  return run;
}

}  // namespace

CheckedRun check_new_run(const Config& requested, const Config& config, Heartbeat& heartbeat) {
  return new_run(requested, config, "", heartbeat);
}

CheckedRun prepare_new_run(const Config& requested, const Config& config, Heartbeat& heartbeat) {
  return new_run(requested, config, config.data.cache.value(), heartbeat);
}

std::string describe(const Manifest& manifest) {
  const Config& config = manifest.config;
  const Json train = config_to_json(config)["train"];
  const auto count = [&](Role role) { return std::ranges::count(manifest.cases, role, &CaseRecord::role); };
  std::vector<std::string> channels;
  for (const ChannelPlan& channel : manifest.plan.preprocessing.channels) {
    channels.push_back(channel.windowed
                           ? fmt::format("{} from {:.4g} to {:.4g}", channel.name, channel.low, channel.high)
                           : fmt::format("{} by z-score", channel.name));
  }
  return fmt::format(
      "{} cases to train on and {} to validate, at {:.3g} mm, {}; U-Net {}; {} steps of {} patches of {}, with {}; "
      "{} on {}, {} threads",
      count(Role::training), count(Role::validation), fmt::join(manifest.plan.preprocessing.spacing, "x"),
      fmt::join(channels, ", "), fmt::join(config.model.features.value(), "-"), config.train.steps.value(),
      config.train.batch_size.value(), fmt::join(manifest.plan.patch, "x"), train["optimizer"].get<std::string>(),
      train["precision"].get<std::string>(), config.device, config.train.threads.value());
}

}  // namespace trainer
