#include "cli/new_run.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/log.h"
#include "checkpoint/model_file.h"
#include "cli/set_up.h"
#include "config/unused_keys.h"
#include "dataset/channels.h"
#include "dataset/head.h"
#include "dataset/label_map.h"
#include "dataset/picture_planning.h"
#include "dataset/planning.h"
#include "dataset/prepare.h"
#include "dataset/split.h"
#include "train/learner.h"

namespace trainer {

namespace {

void resolve_model(Config& config, Task task) {
  const bool segments = task == Task::segmentation;
  const Architecture name = config.model.name.value_or(segments ? Architecture::unet : Architecture::vit_small);
  if (name != Architecture::torchscript && (name == Architecture::unet) != segments) {
    throw Error(ExitCode::bad_config, "model.name is {}, but {} {}. Use {}.", name_of(name),
                config.data.datasets[0].path, segments ? "has masks" : "has classes of whole pictures",
                segments ? "unet" : "a ViT or swin_tiny");
  }
  config.model.name = name;
  refuse_unused_keys(config, task);
}

void plan_segmentation(Manifest& manifest, const Collection& collection, const std::vector<CheckedCase>& cases,
                       std::int64_t training_cases) {
  Config& config = manifest.config;
  RunLabels labels = merge_labels(collection, cases, config.data);
  manifest.datasets = std::move(labels.datasets);
  Plan plan;
  plan.network.name = config.model.name.value();
  plan.labeling = labels.labeling;
  plan.preprocessing.channels = plan_channels(collection, cases, config.data);
  plan.head = plan_head(config.classification, plan.labeling, cases, manifest.cases);
  find_targets(plan.labeling, config.validation.largest_component, "validation.largest_component");
  manifest.plan = plan_run(std::move(plan), cases, training_cases, config);
}

Manifest plan_manifest(const Config& requested, const Config& config, const Collection& collection,
                       const std::vector<CheckedCase>& cases) {
  Manifest manifest;
  manifest.requested = requested;
  manifest.config = config;
  manifest.cases = split_cases(cases, config.data.fold);
  const auto training_cases = std::ranges::count(manifest.cases, Role::training, &CaseRecord::role);
  if (collection.task() == Task::segmentation) {
    plan_segmentation(manifest, collection, cases, training_cases);
  } else {
    PictureClasses classes = merge_classes(collection, manifest.cases);
    manifest.datasets = std::move(classes.datasets);
    manifest.plan = plan_pictures(std::move(classes.head), training_cases, manifest.config);
  }
  weigh_datasets(manifest.datasets, manifest.cases, config.data);
  if (config.model.path) manifest.plan.network.script = checksum(read_script(*config.model.path, {}));
  if (config.init_from) manifest.first_weights = checksum_of_weights(*config.init_from);
  manifest.run_id = new_run_id();
  manifest.versions = program_versions();
  manifest.first_steps = manifest.config.train.steps.value();
  manifest.first_micro_batch = micro_batch_size(manifest.config.train);
  manifest.declarations = checksum_of_declarations(collection);
  return manifest;
}

// The files that the user brings must fit the plan.
void check_network(const Manifest& manifest, Heartbeat& heartbeat) {
  Config config = manifest.config;
  config.device = "cpu";
  if (!config.init_from && !config.model.path) return;
  heartbeat.enter("building the model", config.guards.step_deadline);
  Learner(config, manifest.plan).start();
}

// With no `cache`, nothing is prepared.
CheckedRun new_run(const Config& requested, Config config, const fs::path& cache, Heartbeat& heartbeat) {
  const Collection collection = list_cases(config);
  resolve_model(config, collection.task());
  const bool segments = collection.task() == Task::segmentation;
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
    if (segments) check_against_plan(run.cases, run.manifest.plan.preprocessing);
    if (known != faults()) continue;
    report_faults(run.cases, config.data.on_bad_case);
    check_network(run.manifest, heartbeat);
    if (!cache.empty()) prepare_cases(run.manifest, run.cases, heartbeat);
  }
  if (segments) check_classes(run.cases, run.manifest);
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

}  // namespace trainer
