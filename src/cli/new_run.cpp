#include "cli/new_run.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/log.h"
#include "checkpoint/model_file.h"
#include "cli/set_up.h"
#include "config/schema.h"
#include "dataset/channels.h"
#include "dataset/head.h"
#include "dataset/label_map.h"
#include "dataset/planning.h"
#include "dataset/prepare.h"
#include "dataset/split.h"
#include "device/device.h"
#include "system/text.h"
#include "train/learner.h"

namespace trainer {

namespace {

Manifest plan_manifest(const Config& requested, Config config, const Collection& collection,
                       const std::vector<CheckedCase>& cases) {
  std::vector<CaseRecord> records = split_cases(cases, config.data.fold);
  RunLabels labels = merge_labels(collection, cases, config.data);
  weigh_datasets(labels.datasets, records, config.data);
  Plan plan;
  plan.labeling = labels.labeling;
  plan.preprocessing.channels = plan_channels(collection, cases, config.data);
  plan.head = plan_head(config.classification, plan.labeling, cases, records);
  find_targets(plan.labeling, config.validation.largest_component, "validation.largest_component");
  plan = plan_run(std::move(plan), cases, std::ranges::count(records, Role::training, &CaseRecord::role), config);
  return {.run_id = new_run_id(),
          .versions = program_versions(),
          .hardware = describe_hardware(config.device),
          .requested = requested,
          .config = config,
          .first_steps = config.train.steps.value(),
          .first_micro_batch = micro_batch_size(config.train),
          .first_weights = config.init_from ? checksum_of_weights(*config.init_from) : "",
          .plan = std::move(plan),
          .declarations = checksum_of_declarations(collection),
          .datasets = std::move(labels.datasets),
          .cases = std::move(records)};
}

void check_first_weights(const Manifest& manifest) {
  Config config = manifest.config;
  config.device = "cpu";
  if (config.init_from) Learner(config, manifest.plan).start();
}

// With no `cache`, nothing is prepared.
CheckedRun new_run(const Config& requested, const Config& config, const fs::path& cache, Heartbeat& heartbeat) {
  const Collection collection = list_cases(config);
  // Not in braces: GCC 14 destroys the members of a nested `{}` twice if a later initialiser throws.
  CheckedRun run;
  run.cases = check_cases(collection, config, cache, heartbeat);
  check_leaks(run.cases, deal_roles(run.cases, config.data.fold));
  const auto faults = [&] {
    return std::ranges::count_if(run.cases, [](const CheckedCase& c) { return c.fault.has_value(); });
  };
  // A case that fails only against the plan, or while it is prepared, changes the plan like any other bad one.
  for (std::int64_t known = -1; known != faults();) {
    known = faults();
    try {
      run.manifest = plan_manifest(requested, config, collection, run.cases);
    } catch (const Error&) {
      report_faults(run.cases, config.data.on_bad_case);  // they are the likelier cause
      throw;
    }
    check_against_plan(run.cases, run.manifest.plan.preprocessing);
    if (known != faults()) continue;
    report_faults(run.cases, config.data.on_bad_case);
    check_first_weights(run.manifest);
    if (!cache.empty()) prepare_cases(run.manifest, run.cases, heartbeat);
  }
  check_classes(run.cases, run.manifest);
  if (const TrainConfig& train = run.manifest.config.train; train.warmup_steps >= train.steps) {
    log::warn("train.warmup_steps is {}, so the whole run is warm-up", train.warmup_steps.value());
  }
  return run;
}

std::string describe(const ChannelPlan& channel) {
  if (channel.normalization == Normalization::none) return channel.name + " as it is";
  if (channel.normalization == Normalization::zscore) return channel.name + " by z-score";
  return fmt::format("{} from {:.4g} to {:.4g}", channel.name, channel.low, channel.high);
}

// One line for each dataset: its share of the samples, and what it teaches.
std::string describe_datasets(const Manifest& manifest) {
  const Labeling& labeling = manifest.plan.labeling;
  std::vector<double> shares(manifest.datasets.size());
  double total = 0;
  for (const CaseRecord& record : manifest.cases) {
    const double weight = record.role == Role::training ? manifest.datasets[record.dataset].case_weight : 0;
    shares[record.dataset] += weight;
    total += weight;
  }
  std::string text;
  for (std::size_t index = 0; const DatasetRecord& dataset : manifest.datasets) {
    std::vector<std::string> taught;
    for (std::size_t i = 0; i < labeling.targets.size(); ++i) {
      const Target& target = labeling.targets[i];
      if (dataset.annotated[i]) taught.push_back(fmt::format("{} ({})", target.name, labeling.values[target.painted]));
    }
    text += fmt::format("\n  {}: {:.0f}% of the samples, teaching {}", dataset.name, 100 * shares[index++] / total,
                        join(taught, ", "));
  }
  return text;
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
  for (const ChannelPlan& channel : manifest.plan.preprocessing.channels) channels.push_back(describe(channel));
  return fmt::format(
      "{} cases to train on and {} to validate, at {:.3g} mm, {}; U-Net {}; {} steps of {} patches of {}, with {}; "
      "{} on {}, {} threads{}",
      count(Role::training), count(Role::validation), fmt::join(manifest.plan.preprocessing.spacing, "x"),
      fmt::join(channels, ", "), fmt::join(config.model.features.value(), "-"), config.train.steps.value(),
      config.train.batch_size.value(), fmt::join(manifest.plan.patch, "x"), train["optimizer"].get<std::string>(),
      train["precision"].get<std::string>(), config.device, config.train.threads.value(), describe_datasets(manifest));
}

}  // namespace trainer
