#include "run/models/revalidation.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/log.h"
#include "base/scratch_folder.h"
#include "config/resume.h"
#include "dataset/layouts/segment_names.h"
#include "dataset/layouts/series_channels.h"
#include "dataset/splitting/patients.h"
#include "dataset/splitting/seen_cases.h"
#include "dataset/splitting/split.h"
#include "device/device.h"
#include "inference/ensemble.h"
#include "run/find_model.h"
#include "run/machine.h"
#include "run/training/stored_run.h"
#include "run/trust.h"
#include "system/text.h"
#include "task/segmentation/planning.h"
#include "task/validation.h"

namespace trainer {
namespace {

void refuse_idle_changes(const ConfigValues& before, const ConfigValues& after) {
  constexpr std::array in_effect{"validation.tta",
                                 "validation.largest_component",
                                 "validation.tolerance",
                                 "data.datasets",
                                 "data.cache",
                                 "data.workers",
                                 "data.on_bad_case",
                                 "device",
                                 "train.precision",
                                 "train.threads",
                                 "log.every",
                                 "guards."};
  for (const Change& change : differences(before, after)) {
    if (std::ranges::any_of(in_effect, [&](const char* key) { return change.key.starts_with(key); })) continue;
    throw Error(ExitCode::bad_config, "{} has no effect on the validation of a trained model. Remove it.", change.key);
  }
}

// Where the user leaves the grouping of another dataset open, it is the run's.
void inherit_grouping(std::vector<DatasetConfig>& datasets, const StoredRun& run) {
  const std::vector<DatasetConfig>& own = run.first.data.datasets;

  for (std::size_t i = 0; i < datasets.size(); ++i) {
    DatasetConfig& dataset = datasets[i];
    const auto grouped =
        std::ranges::find_if(own, [](const auto& each) { return each.group_field() || each.group_pattern; });
    const DatasetConfig& model = own.size() == datasets.size() ? own[i] : grouped != own.end() ? *grouped : own[0];
    if (!dataset.finds_patients()) continue;
    std::tie(dataset.group_by, dataset.group_pattern) = std::tie(model.group_by, model.group_pattern);
    dataset.inherits_pattern = true;
  }
}

[[noreturn]] void refuse_unscored(const std::vector<std::string>& causes) {
  throw Error(ExitCode::bad_data, "{} cases cannot be scored:\n  {}\nFix them, or pass --subset to score the others.",
              causes.size(), join(causes, "\n  "));
}

// Returns the names of the cases to score that cannot be read, which it leaves out.
std::vector<std::string> leave_out_bad_cases(CheckedRun& run, Role scored, bool may_leave_out) {
  std::vector<std::string> names;
  std::vector<std::string> causes;
  for (std::size_t i = 0; i < run.cases.size(); ++i) {
    CaseRecord& record = run.manifest.cases[i];
    if (record.role != scored || !run.cases[i].fault) continue;
    record.role = Role::left_out;
    names.push_back(record.name);
    causes.push_back(run.cases[i].fault.value());
  }
  if (!causes.empty() && (!may_leave_out || run.manifest.count(scored) == 0)) refuse_unscored(causes);
  for (const std::string& cause : causes) log::warn("{} The case is not scored.", cause);
  return names;
}

// All cases of the config's datasets, but for those that the weights were trained on, whose names go into `seen`.
CheckedRun on_other_cases(const Manifest& trained, Config config, std::vector<std::string>& seen,
                          Heartbeat& heartbeat) {
  config.data.fold.reset();
  Collection collection = list_cases(config.data, config.cache);
  collection.reads_stack_spacing = trained.plan.preprocessing.reads_stack_spacing;
  collection.converts_units = trained.plan.preprocessing.converts_units;
  declare_segment_names(collection);
  follow_channels(collection, trained.plan.preprocessing);
  const Task& task = task_of(trained.plan);
  if (!task.accepts(collection)) {
    throw Error(ExitCode::bad_config,
                "{}: is not a dataset for {}. Name one with the kind of labels that the run learnt from.",
                config.data.datasets[0].path, task.name());
  }
  CheckedRun run{.config = config, .manifest = trained, .cases = {}};
  run.cases = check_cases(collection, config, Normalization::none, trained.plan.preprocessing.orientation, config.cache,
                          heartbeat);
  if (std::ranges::all_of(run.cases, [](const CheckedCase& checked) { return checked.fault.has_value(); }))
    report_faults(run.cases, OnBadCase::stop);
  find_patients(run.cases, collection, config.data);
  run.manifest.cases = split_cases(run.cases, config.data);
  task.adopt_cases(collection, run.cases, config.data, run.manifest);

  const Lineage lineage = lineage_of(trained);
  for (std::size_t i = 0; i < run.cases.size(); ++i) {
    run.cases[i].fingerprint.turn_to(trained.plan.preprocessing.file_axes);
    const bool is_seen = was_trained_on(run.cases[i], lineage);
    run.manifest.cases[i].role = is_seen ? Role::left_out : Role::validation;
    if (is_seen) seen.push_back(run.cases[i].files.name);
  }
  if (run.manifest.count(Role::validation) == 0) {
    throw Error(ExitCode::bad_data,
                "{}: has only images or groups that the run trained on. Name a dataset that it has not seen. If other "
                "patients merely have the same names, set its group_by to none.",
                config.data.datasets[0].path);
  }
  if (!seen.empty())
    log::warn(
        "the run trained on the image or the group of {} of these {} cases, so they are not scored. If other patients "
        "merely have the same names, set the dataset's group_by to none.",
        seen.size(), run.cases.size());
  return run;
}

// The cases that are not scored, by name.
struct Unscored {
  bool may_be_bad = false;
  std::vector<std::string> bad;
  std::vector<std::string> seen;
};

Json score(const CheckedRun& run, const ModelFile& model, const Unscored& unscored, Heartbeat& heartbeat) {
  const Config& config = run.config;
  const bool held_out = run.manifest.count(Role::validation) > 0;
  std::vector<std::size_t> cases;
  for (std::size_t i = 0; i < run.cases.size(); ++i) {
    if (run.manifest.cases[i].role == (held_out ? Role::validation : Role::training)) cases.push_back(i);
  }
  if (config.validation.tta == true && model.plan.mirror_axes.empty())
    log::warn("test-time augmentation has no effect, since training did not mirror");
  set_up_compute(config.compute);
  static Events unrecorded(no_file_system(), "");  // a loader that is left behind may still use it
  const auto task = task_of(model.plan).open(run, heartbeat, unrecorded);
  const Validation validation{
      .config = config,
      .step = model.step,
      .is_last = true,
      .predictor = as_ensemble({load_predictor(model, config.compute)}, model.plan.tta_axes(config.validation.tta),
                               [&] { validation.tick(); }),
      .weights_checksum =
          [&] { return checksum(EncodedTensors(model.weights).pieces()) + checksum(to_line(config.values.by_key())); },
      .cases = cases,
      .is_quarantined = [](std::size_t) { return false; },
      .quarantine =
          [&](std::size_t, const std::string& cause) {
            if (!unscored.may_be_bad) refuse_unscored({cause});
            log::warn("{} The case is not scored.", cause);
          },
      .publish =
          [&](const fs::path& path, const std::string& contents) {
            RunFolder{config.output}.write(real_file_system(), path, contents);
          },
      .files = real_file_system(),
      .group = ProcessGroup::alone(),
      .heartbeat = heartbeat,
      .events = unrecorded};
  Json summary = summary_of(task->validate(validation), model.step, held_out);
  for (const std::string& name : unscored.bad) summary["left_out"].push_back(name);
  if (!unscored.seen.empty()) summary["not_held_out"] = unscored.seen;
  std::map<std::string, std::string> groups;
  std::map<std::string, std::string> checksums;
  for (const std::size_t index : cases) {
    const CaseRecord& record = run.manifest.cases[index];
    groups[record.name] = record.group();
    checksums[record.name] = record.checksum;
  }
  validation.publish(
      RunFolder{config.output}.validation_settings(),
      to_pretty(
          {{"version", 1}, {"config", config.values.to_sections()}, {"groups", groups}, {"checksums", checksums}}));
  validation.publish(RunFolder{config.output}.summary(), to_pretty(summary));
  return summary;
}

void claim_output(const RunFolder& output, const Manifest& run, Process& process) {
  const Ledger ledger = output.ledger(real_file_system());
  std::vector<fs::path> files = output.validation_files(run);
  if (!ledger.exists() && is_present(output.validation_progress()))
    ledger.inherit(files);  // a stopped validation wrote them
  files.push_back(output.validation_settings());
  for (const fs::path& path : files) ledger.require_replaceable(path);
  process.hold(output.root);
}

}  // namespace

TrainingResult validate_again(const ValidateOptions& options, Process& process) {
  const RunFolder folder{options.run};
  const StoredRun stored = require_run(folder);
  const RequestedConfig own = config_of(folder, stored, {});
  const RequestedConfig requested = config_of(folder, stored, options.assignments);
  refuse_idle_changes(own.values, requested.values);
  const ModelFile model = find_models(options.run, options.best, process.heartbeat()).at(0).model;

  if (!options.trusts_network) require_trusted(folder, model.plan);
  const ScratchFolder scratch;
  const RunFolder output{options.output.empty() ? scratch.path() : options.output};
  if (is_present(output.manifest()) || is_present(output.summary())) {
    throw Error(ExitCode::bad_output, "{}: holds a run or earlier results. Choose an empty --output folder.",
                output.root);
  }
  const bool has_other_cases = requested.values.at("data.datasets") != own.values.at("data.datasets");
  MachineConfig machine = resolve_machine(requested, requested.device);
  if (has_other_cases && requested.cache == own.cache) machine.cache = scratch.path() / "cache";
  // Choosing the postprocessing again, on the cases that are being scored, would flatter the model.
  const bool keeps_postprocessing = !requested.get<SegmentationKeys>().largest_component;
  Config config = resolve_config(
      requested, machine,
      keeps_postprocessing ? Choices{{"validation.largest_component", Json::array()}} : Choices::object());
  if (has_other_cases) inherit_grouping(config.data.datasets, stored);
  config.output = output.root;
  if (config.network_file) config.network_file = folder.script();

  const Journal journal(no_file_system(), folder.journal());
  InitialWeights none(std::nullopt);
  const bool asks_to_leave_out =
      requested.data.on_bad_case == OnBadCase::leave_out && own.data.on_bad_case != OnBadCase::leave_out;
  Unscored unscored{.may_be_bad = options.subset || asks_to_leave_out};
  CheckedRun run = has_other_cases ? on_other_cases(stored.manifest, config, unscored.seen, process.heartbeat())
                                   : check_stored_run(stored, config, none, journal, config.cache, process.heartbeat());
  for (CaseRecord& record : run.manifest.cases) {
    if (record.role == Role::training && (stored.last.data.fold || has_other_cases))
      record.role = Role::left_out;  // so that it is not prepared
  }
  if (keeps_postprocessing) run.manifest.plan.postprocessing = model.plan.postprocessing;
  const Role scored = run.manifest.count(Role::validation) > 0 ? Role::validation : Role::training;
  unscored.bad = leave_out_bad_cases(run, scored, unscored.may_be_bad);
  claim_output(output, run.manifest, process);
  const Task& task = task_of(model.plan);
  task.prepare(run, process.heartbeat());
  return {&task, score(run, model, unscored, process.heartbeat())};
}

}  // namespace trainer
