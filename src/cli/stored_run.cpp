#include "cli/stored_run.h"

#include <algorithm>

#include "base/log.h"
#include "cache/case_store.h"
#include "checkpoint/model_file.h"
#include "checkpoint/shelf.h"
#include "cli/set_up.h"
#include "config/resume.h"
#include "dataset/label_map.h"
#include "dataset/planning.h"
#include "dataset/split.h"
#include "system/text.h"
#include "train/keeper.h"

namespace trainer {
namespace {

[[noreturn]] void refuse_data(const fs::path& output, std::vector<std::string> changes) {
  constexpr std::size_t most_shown = 20;
  if (const std::size_t count = changes.size(); count > most_shown) {
    changes.resize(most_shown);
    changes.push_back(fmt::format("and {} more", count - most_shown));
  }
  throw Error(ExitCode::bad_data,
              "{}: holds a run that was started with other data:\n  {}\nPut it back to resume, or choose "
              "another output. init_from starts a new run from this one's weights.",
              output, join(changes, "\n  "));
}

}  // namespace

std::optional<Manifest> find_run(const RunFolder& folder) {
  if (auto manifest = read_manifest(folder.manifest())) return manifest;
  for (const auto& path : {folder.config(), folder.journal(), folder.metrics(), folder.checkpoints(), folder.model(),
                           folder.best_model(), folder.script(), folder.validation()}) {
    if (!is_present(path)) continue;
    throw Error(ExitCode::bad_output,
                "{}: holds {} but no manifest.json, so a run would overwrite what is not its own. "
                "Choose an empty output folder, or put the manifest back.",
                folder.root, path.filename());
  }
  return std::nullopt;
}

bool has_trained(const RunFolder& folder) {
  return is_present(folder.checkpoints()) || is_present(folder.journal()) || is_present(folder.model()) ||
         (is_present(folder.metrics()) && stamp_of(folder.metrics()).size > 0);
}

Config config_to_continue(const Config& requested, const Manifest& stored) {
  Config config = continue_config(requested, stored.requested, stored.config);
  resolve_epochs(config.train, std::ranges::count(stored.cases, Role::training, &CaseRecord::role));
  if (config.train.steps < stored.config.train.steps) {
    throw Error(ExitCode::bad_config,
                "{}: holds a run of {} steps, and train.steps is now {}. A run can be extended but not "
                "shortened: ask for as many or more, or choose another output.",
                requested.output, stored.config.train.steps.value(), config.train.steps.value());
  }
  return config;
}

CheckedRun check_stored_run(Manifest stored, const Config& config, const Journal& journal, const fs::path& cache,
                            Heartbeat& heartbeat) {
  if (config.init_from != stored.config.init_from) require_first_weights(config.init_from.value(), stored);
  if (config.model.path) read_script(*config.model.path, stored.plan.network);
  const Collection collection = list_cases(config);
  if (checksum_of_declarations(collection) != stored.declarations) {
    refuse_data(config.output, {"the datasets, or their labels or modalities, have changed"});
  }
  std::map<std::pair<int, std::string>, CheckedCase> present;
  Config as_first = config;  // so that the surveys of the first start serve
  as_first.data.normalization = stored.requested.data.normalization;
  for (CheckedCase& checked : check_cases(collection, as_first, cache, heartbeat)) {
    present.emplace(std::pair(checked.files.dataset, checked.files.id), checked);
  }

  CheckedRun run{.manifest = std::move(stored), .cases = {}};
  std::vector<std::string> changes;
  for (CaseRecord& record : run.manifest.cases) {
    const bool unused = record.role == Role::left_out || journal.is_quarantined(record.name, most_steps);
    const auto found = present.extract({record.dataset, record.id});
    const CheckedCase& checked = run.cases.emplace_back(
        found ? found.mapped()
              : CheckedCase{.files = {}, .survey = {}, .fault = record.name + " is no longer listed."});
    if (!found && !unused) changes.push_back(record.name + " is no longer listed");
    if (found && !unused && checked.files.fault.empty() && listing_of(checked.files) != record.listing) {
      changes.push_back(record.name + " has another fold, group or class");
    }
    if (checked.fault || checked.survey.checksum == record.checksum) continue;
    if (!unused)
      changes.push_back(fmt::format("{} has other contents, in {} or its label", record.name, checked.files.images[0]));
    record.checksum = checked.survey.checksum;
  }
  for (const auto& [key, checked] : present) changes.push_back(checked.files.name + " is new");
  if (!changes.empty()) refuse_data(config.output, changes);

  run.manifest.config = config;
  run.manifest.versions = program_versions();
  return run;
}

bool names_other_files(const Config& config, const Manifest& stored) {
  return std::ranges::any_of(differences(stored.config, config), [](const Change& change) {
    return change.key == "data.datasets" || change.key == "init_from" || change.key == "model.path";
  });
}

void protect_model(const RunFolder& folder, const Journal& journal) {
  if (!is_present(folder.model()) || journal.rolled_back_at(1)) return;
  if (!Shelf(real_file_system(), folder.checkpoints()).steps().empty()) return;
  throw Error(ExitCode::bad_data,
              "{}: holds a model, but its checkpoints are gone, so the run cannot go on. Put them back, or choose "
              "another output and start from this model with init_from.",
              folder.root);
}

void report_changes(const Manifest& before, const Manifest& after, Events& events) {
  for (const Change& change : differences(before.config, after.config)) {
    log::info("{} was {}, and is now {}", change.key, to_line(change.before), to_line(change.after));
    events.record("config_changed", {{"key", change.key}, {"from", change.before}, {"to", change.after}});
  }
  const auto compare = [&](std::string_view what, const Json& old_value, const Json& new_value) {
    if (old_value == new_value) return;
    log::warn("the {} changed from {} to {}, so the weights may differ from an undisturbed run's", what,
              to_line(old_value), to_line(new_value));
    events.record(fmt::format("{}_changed", what), {{"from", old_value}, {"to", new_value}});
  };
  compare("hardware", before.hardware, after.hardware);
  compare("versions", before.versions, after.versions);
}

}  // namespace trainer
