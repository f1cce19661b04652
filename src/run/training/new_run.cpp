#include "run/training/new_run.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/log.h"
#include "base/random.h"
#include "dataset/label_map.h"
#include "dataset/layouts/ambiguities.h"
#include "dataset/layouts/segment_names.h"
#include "dataset/layouts/series_channels.h"
#include "dataset/splitting/patients.h"
#include "dataset/splitting/seen_cases.h"
#include "dataset/splitting/split.h"
#include "device/device.h"
#include "model/fine_tuning.h"
#include "model/foreign_weights.h"
#include "model/traced_network.h"
#include "plan/preprocessing.h"
#include "plan/recipe.h"
#include "run/config.h"
#include "run/machine.h"
#include "run/training/inheritance.h"
#include "train/estimate.h"

namespace trainer {
namespace {

// Only the files that the user brings have to be tried out, so this is null without any.
std::shared_ptr<Network> network_to_check(const RequestedConfig& requested, const Plan& plan, Heartbeat& heartbeat) {
  if (!requested.init_from && !requested.network_file) return nullptr;
  heartbeat.enter("building the model", requested.guards.step_deadline);
  return architecture_of(plan).build({.plan = plan,
                                      .io = task_of(plan).network_io(plan),
                                      .device = "cpu",
                                      .file = requested.network_file.value_or("")});
}

void check_fine_tuning(Network& network, const Config& config, InitialWeights& initial_weights) {
  if (config.init_from) load_pretrained(network, initial_weights.tensors(), initial_weights.path());
  if (config.optimizer.encoder_lr_factor != 1 && !has_encoder_and_more(network)) {
    config.values.refuse("train.encoder_lr_factor",
                         "needs a network with some parameters under `encoder`, and some besides. Remove it.");
  }
}

// Gives `run` its manifest and its config.
void plan_run(CheckedRun& run, const Task& task, const Planning& planning, MachineConfig machine,
              Heartbeat& heartbeat) {
  const RequestedConfig& requested = planning.requested;
  Manifest manifest;
  manifest.cases = split_cases(run.cases, requested.data);
  manifest.plan.task = task.name();
  manifest.plan.architecture = planning.architecture.name;
  if (requested.network_file) manifest.plan.script = checksum(read_script(*requested.network_file, ""));
  Choices choices = task.plan(planning, manifest);
  if (requested.network_file && read_traced_network(*requested.network_file).value_or(TracedNetwork()).has_loss)
    manifest.plan.parts["own_loss"] = true;
  choices.emplace("validation.tta", requested.validation.tta.value_or(false));
  if (choices.at("validation.tta") == true && !manifest.plan.mirror_axes.empty()) manifest.plan.parts["tta"] = true;
  choices["data.split"] = requested.data.split;
  choices["model.name"] = planning.architecture.name;
  const auto network = network_to_check(requested, manifest.plan, heartbeat);
  if (!requested.train.shards) {
    const int batch_size = choices.at("train.batch_size");
    const int usual = usual_shards(machine.compute, batch_size * product(manifest.plan.patch));
    const int shards = default_shards(requested.train, batch_size, std::max(usual, machine.most_ranks),
                                      network && has_batch_norm(*network));
    choices["train.shards"] = requested.train.deterministic ? Json(shards) : Json("ranks");
  }
  if (!requested.train.precision && planning.architecture.uses_winograd)
    machine.compute.precision = best_precision_for_winograd(machine.compute.device);
  run.config = resolve_config(requested, machine, choices);
  run.config.data.is_one_of_folds = requested.data.is_one_of_folds;
  if (network) check_fine_tuning(*network, run.config, planning.initial_weights);
  if (requested.network_file && !machine.compute.on_cpu()) {  // some layers have no deterministic gradient there
    set_up_compute(run.config.compute);
    try_backward_pass(run.config, manifest.plan, task.network_io(manifest.plan));
  }

  manifest.run_id = unique_name();
  const auto& parent = planning.initial_weights.are_given() ? planning.initial_weights.file().lineage : std::nullopt;
  start_lineage(manifest, parent, run.cases);
  manifest.versions = program_versions();
  manifest.config = run.config.values.to_sections();
  manifest.first_steps = run.config.train.steps;
  manifest.first_micro_batch = run.config.train.micro_batch_size();
  if (planning.initial_weights.are_given()) manifest.first_weights = planning.initial_weights.checksum();
  manifest.declarations = checksum_of_declarations(planning.collection);
  run.manifest = std::move(manifest);
}

void warn_of_idle_settings(const CheckedRun& run) {
  const Config& config = run.config;
  if (config.schedule.warmup_steps >= config.train.steps) {
    log::warn("train.warmup_steps is {}, so the whole run is warm-up", config.schedule.warmup_steps);
  }
  if (config.validation.tta == true && run.manifest.plan.mirror_axes.empty()) {
    log::warn("validation.tta has no effect, since training does not mirror");
  }
}

// Weights that learnt on other axes do far worse, and nothing else would show why.
void warn_of_other_axes(const CheckedRun& run, const RequestedConfig& requested, InitialWeights& initial_weights) {
  const Preprocessing& data = run.manifest.plan.preprocessing;
  if (!initial_weights.are_given() || data.dimensions != 3) return;
  const std::optional<Plan> pretraining = initial_weights.plan();
  if (!pretraining && !requested.get<PreprocessingKeys>().orientation) {
    log::warn(
        "{}: does not say in which axis order its weights learnt, and this run reorients each scan to RAS. If they are "
        "nnU-Net's, give init_from its model folder, or set data.orientation to file. Set it to ras if that is right.",
        initial_weights.path());
  } else if (pretraining && pretraining->preprocessing.orientation != data.orientation) {
    log::warn("{}: learnt with data.orientation at {}, so its weights may not suit this run's axes",
              initial_weights.path(), name_of(pretraining->preprocessing.orientation));
  }
}

// Returns Preprocessing::file_axes. They are those that the initial weights learnt on, if that is known.
std::string turn_to_usual_axes(std::vector<CheckedCase>& cases, AxisOrder order, InitialWeights& initial_weights) {
  if (order == AxisOrder::ras) return "";
  const auto pretraining = initial_weights.are_given() ? initial_weights.plan() : std::nullopt;
  std::string axes = pretraining ? pretraining->preprocessing.file_axes : "";
  if (axes.empty()) axes = usual_file_axes(cases);
  for (CheckedCase& checked : cases) checked.fingerprint.turn_to(axes);
  return axes;
}

// Unless the config names one, it is the one that the initial weights belong to.
const Architecture& architecture_for(const RequestedConfig& requested, const Task& task, InitialWeights& weights) {
  if (!weights.are_given() || requested.network_file) return choose_architecture(requested, task);
  if (const auto name = foreign_network(weights.tensors())) {
    throw BadFile(
        weights.path(),
        "holds the weights of {}, which trainer does not have built in. Load them into that network in Python, "
        "write it with trainer_client.save_network(), and give model.path that file.",
        *name);
  }
  const auto fits = [&](const Architecture& each) {
    return task.can_use(each) && each.has_weights && each.has_weights(weights.tensors());
  };
  const auto own = std::ranges::find_if(architectures(), fits);
  return requested.architecture || own == architectures().end() ? choose_architecture(requested, task) : *own;
}

void follow_lineage(std::vector<CheckedCase>& cases, const RequestedConfig& requested, InitialWeights& weights) {
  if (!weights.are_given() || !weights.file().lineage) return;
  const Lineage& lineage = weights.file().lineage.value();
  if (!requested.data.is_one_of_folds) return keep_roles(cases, lineage, requested.data);
  const auto seen = std::ranges::find_if(cases, [&](const CheckedCase& each) { return was_trained_on(each, lineage); });
  if (seen == cases.end()) return;
  requested.values.refuse(
      "init_from",
      fmt::format("was trained on {} or on its patient, and a cross-validation validates every case. "
                  "Start from weights that have seen none of them, or use trainer train. If other patients merely "
                  "have the same names, set the dataset's group_by to none.",
                  seen->files.name));
}

CheckedRun new_run(const RequestedConfig& given, const MachineConfig& machine, InitialWeights& initial_weights,
                   bool prepares, Heartbeat& heartbeat) {
  Collection collection = list_cases(given.data, machine.cache);
  collection.converts_units = given.data.converts_units;
  declare_segment_names(collection);
  auto [requested, inherited] = inherit(given, collection, initial_weights);
  if (const auto pretraining = inherited || !initial_weights.are_given() ? inherited : initial_weights.plan()) {
    follow_channels(collection, pretraining->preprocessing);
  } else if (given.data.converts_units) {
    pair_pet_with_ct(collection);
  }
  requested.data.fixed_folds = given.data.fixed_folds;
  requested.data.is_one_of_folds = given.data.is_one_of_folds;
  require_clear_listing(collection);
  const auto& keys = requested.get<PreprocessingKeys>();
  const Task& task = task_for(collection);
  const Architecture& architecture = architecture_for(requested, task, initial_weights);
  CheckedRun run;
  run.cases =
      check_cases(collection, requested, keys.normalization, keys.axes(), prepares ? machine.cache : "", heartbeat);
  const std::string file_axes = turn_to_usual_axes(run.cases, keys.axes(), initial_weights);
  find_patients(run.cases, collection, requested.data);
  follow_lineage(run.cases, requested, initial_weights);
  check_leaks(run.cases, assign_roles(run.cases, requested.data));
  const auto faults = [&] {
    return std::ranges::count_if(run.cases, [](const CheckedCase& c) { return c.fault.has_value(); });
  };
  // A case that fails only against the plan, or while it is prepared, changes the plan like any other bad one.
  for (std::int64_t known = -1; known != faults();) {
    known = faults();
    try {
      plan_run(run, task,
               {requested, machine.compute, architecture, collection, run.cases, initial_weights, file_axes, inherited},
               machine, heartbeat);
    } catch (const Error&) {
      report_faults(run.cases, requested.data.on_bad_case);  // they are the likelier cause
      throw;
    }
    if (known != faults()) continue;
    report_faults(run.cases, requested.data.on_bad_case);
    if (prepares) task.prepare(run, heartbeat);
  }
  run.manifest.requested = given.values.to_sections();
  task.review(run);
  require_sound_cudnn(machine.compute, run.manifest.plan);
  if (const auto unusual = prepares ? task.presenter().find_unusual_cases(run) : std::vector<UnusualCase>();
      !unusual.empty()) {
    log::info("{} masks are unlike the others, such as that of {}; trainer check lists them", unusual.size(),
              run.manifest.cases[unusual[0].index].name);
  }
  warn_of_other_axes(run, requested, initial_weights);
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
