#include "run/revalidation.h"

#include <algorithm>
#include <set>

#include "base/checksum.h"
#include "base/log.h"
#include "base/scratch_folder.h"
#include "config/resume.h"
#include "dataset/split.h"
#include "device/device.h"
#include "inference/ensemble.h"
#include "run/find_model.h"
#include "run/machine.h"
#include "run/stored_run.h"
#include "task/validation.h"

namespace trainer {
namespace {

void refuse_idle_changes(const ConfigValues& before, const ConfigValues& after) {
  constexpr std::array in_effect{"validation.mirror",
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

// Choosing the postprocessing again, on the cases that are being scored, would flatter the model.
Choices postprocessing_of(const ModelFile& model, const ConfigValues& values) {
  Choices choices = Choices::object();
  if (!values.is_auto("validation.largest_component")) return choices;
  Json& classes = choices["validation.largest_component"] = Json::array();
  for (const Json& step : model.plan.postprocessing) classes.push_back(step.at("class"));
  return choices;
}

// All cases of the config's datasets, but for those that the run trained on.
CheckedRun on_other_cases(const Manifest& trained, Config config, Heartbeat& heartbeat) {
  config.data.fold.reset();
  const Collection collection = list_cases(config.data, config.cache);
  const Task& task = task_of(trained.plan);
  if (!task.accepts(collection)) {
    throw Error(ExitCode::bad_config,
                "{}: is not a dataset for {}. Name one with the kind of labels that the run learnt from.",
                config.data.datasets[0].path, task.name());
  }
  CheckedRun run{.config = config, .manifest = trained, .cases = {}};
  run.cases = check_cases(collection, config, Normalization::none, trained.plan.preprocessing.orientation,
                          trained.plan.preprocessing.numerics, config.cache, heartbeat);
  report_faults(run.cases, config.data.on_bad_case);
  run.manifest.cases = split_cases(run.cases, config.data);
  task.adopt_cases(collection, run.cases, config.data, run.manifest);

  const auto marks_of = [](const CaseRecord& record) {
    return std::array{record.checksum, record.image_checksum, record.group()};
  };
  std::set<std::string> seen;
  for (const CaseRecord& record : trained.cases) {
    if (record.role == Role::training) std::ranges::copy(marks_of(record), std::inserter(seen, seen.end()));
  }
  seen.erase("");
  std::size_t skipped = 0;
  for (CaseRecord& record : run.manifest.cases) {
    const bool leaks =
        std::ranges::any_of(marks_of(record), [&](const std::string& mark) { return seen.contains(mark); });
    skipped += leaks ? 1 : 0;
    record.role = record.role == Role::left_out || leaks ? Role::left_out : Role::validation;
  }
  if (run.manifest.count(Role::validation) == 0) {
    throw Error(ExitCode::bad_data,
                "{}: has only images or groups that the run trained on. Name a dataset that it has not seen.",
                config.data.datasets[0].path);
  }
  if (skipped > 0)
    log::warn("the run trained on the image or the group of {} of these {} cases, so they are not scored", skipped,
              run.cases.size());
  return run;
}

Json score(const CheckedRun& run, const ModelFile& model, const Journal& journal, Heartbeat& heartbeat) {
  const Config& config = run.config;
  const bool held_out = run.manifest.count(Role::validation) > 0;
  std::vector<std::size_t> cases;
  for (std::size_t i = 0; i < run.cases.size(); ++i) {
    if (run.manifest.cases[i].role == (held_out ? Role::validation : Role::training)) cases.push_back(i);
  }
  if (!held_out) log::warn("data.fold is all, so these metrics are from the training cases");
  if (config.validation.tta && model.plan.mirror_axes.empty())
    log::warn("test-time augmentation has no effect, since training did not mirror");
  set_up_compute(config.compute);
  static Events unrecorded(no_file_system(), "");  // a loader that is left behind may still use it
  const auto task = task_of(model.plan).open(run, heartbeat, unrecorded);
  const Validation validation{
      .config = config,
      .step = model.step,
      .is_last = true,
      .predictor =
          as_ensemble({load_predictor(model, config.compute)},
                      config.validation.tta ? model.plan.mirror_axes : std::vector<int>(), [&] { validation.tick(); }),
      .weights_checksum =
          [&] { return checksum(EncodedTensors(model.weights).pieces()) + checksum(to_line(config.values.by_key())); },
      .cases = cases,
      .is_quarantined =
          [&](std::size_t index) {
            return run.cases[index].fault && journal.is_quarantined(run.manifest.cases[index].name, most_steps);
          },
      .quarantine = [](std::size_t, const std::string& cause) { log::warn("{} The case is not scored.", cause); },
      .publish =
          [&](const fs::path& path, const std::string& contents) {
            RunFolder{config.output}.write(real_file_system(), path, contents);
          },
      .files = real_file_system(),
      .group = ProcessGroup::alone(),
      .heartbeat = heartbeat,
      .events = unrecorded};
  Json summary = summarize_validation(*task, validation, held_out);
  std::map<std::string, std::string> groups;
  std::map<std::string, std::string> checksums;
  for (const std::size_t index : cases) {
    const CaseRecord& record = run.manifest.cases[index];
    groups[record.name] = record.group();
    checksums[record.name] = record.checksum;
  }
  validation.publish(
      RunFolder{config.output}.validation_settings(),
      to_pretty({{"config", config.values.to_sections()}, {"groups", groups}, {"checksums", checksums}}));
  validation.publish(RunFolder{config.output}.summary(), to_pretty(summary));
  return summary;
}

void claim_output(const RunFolder& output, const Manifest& run, Process& process) {
  const Ledger ledger = output.ledger(real_file_system());
  std::vector<fs::path> files = output.validation_files(run);
  if (!ledger.exists() && is_present(output.validation_progress())) ledger.inherit(files);  // an earlier release's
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

  const ScratchFolder scratch;
  const RunFolder output{options.output.empty() ? scratch.path() : options.output};
  if (is_present(output.manifest()) || is_present(output.summary())) {
    throw Error(ExitCode::bad_output, "{}: holds a run or earlier results. Choose an empty --output folder.",
                output.root);
  }
  const bool has_other_cases = requested.values.at("data.datasets") != own.values.at("data.datasets");
  MachineConfig machine = resolve_machine(requested, requested.device);
  if (has_other_cases && requested.cache == own.cache) machine.cache = scratch.path() / "cache";
  Config config = resolve_config(requested, machine, postprocessing_of(model, requested.values));
  config.output = output.root;
  if (config.network_file) config.network_file = folder.script();

  const Journal journal(no_file_system(), folder.journal());
  InitialWeights none(std::nullopt);
  CheckedRun run = has_other_cases ? on_other_cases(stored.manifest, config, process.heartbeat())
                                   : check_stored_run(stored, config, none, journal, config.cache, process.heartbeat());
  for (CaseRecord& record : run.manifest.cases) {
    if (record.role == Role::training && stored.last.data.fold)
      record.role = Role::left_out;  // so that it is not prepared
  }
  claim_output(output, run.manifest, process);
  const Task& task = task_of(model.plan);
  task.prepare(run, process.heartbeat());
  return {&task, score(run, model, journal, process.heartbeat())};
}

}  // namespace trainer
