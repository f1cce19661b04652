#include "base/retry.h"
#include "checkpoint/model_file.h"
#include "cli/commands.h"
#include "cli/describe.h"
#include "cli/set_up.h"
#include "cli/stored_run.h"
#include "config/load.h"
#include "config/resume.h"
#include "config/schema.h"
#include "dataset/prepare.h"
#include "device/device.h"
#include "formats/scan.h"
#include "predict/classify.h"
#include "predict/scores.h"
#include "train/training.h"

namespace trainer {
namespace {

// With a full disk, a run can have trained and left its only trace in staging. The same run keeps its id to find it.
bool is_same_run(const Manifest& a, const Manifest& b) {
  return differences(a.config, b.config).empty() && a.cases == b.cases && a.first_weights == b.first_weights &&
         a.plan.network.script == b.plan.network.script;
}

CheckedRun prepare_to_start(const std::optional<Manifest>& stored, const Config& requested, const Config& config,
                            Events& events, Heartbeat& heartbeat) {
  CheckedRun run = prepare_new_run(requested, config, heartbeat);
  if (stored && is_same_run(*stored, run.manifest)) run.manifest.run_id = stored->run_id;
  for (const CheckedCase& checked : run.cases) {
    if (checked.fault) events.record("left_out", {{"case", checked.files.name}, {"cause", *checked.fault}});
  }
  return run;
}

CheckedRun prepare_to_resume(const Manifest& stored, const Config& config, const Journal& journal, Events& events,
                             Heartbeat& heartbeat) {
  CheckedRun run = check_stored_run(stored, config, journal, config.data.cache.value(), heartbeat);
  prepare_cases(run.manifest, run.cases, heartbeat);
  report_changes(stored, run.manifest, events);
  return run;
}

void store_run(const RunFolder& folder, const Manifest& manifest, Heartbeat& heartbeat) {
  heartbeat.enter("writing the manifest", manifest.config.guards.write_deadline);
  const auto& path = manifest.config.model.path;
  const auto script = path ? std::optional(read_script(*path, manifest.plan.network)) : std::nullopt;
  retry_write([&] {
    write_manifest(real_file_system(), folder.manifest(), manifest);
    write_if_changed(real_file_system(), folder.config(), to_yaml(config_to_json(manifest.config)));
    if (script) write_if_changed(real_file_system(), folder.script(), *script);
  });
}

// Warns of the bad cases, and returns the quarantined ones that are bad no longer.
std::vector<std::string> review_cases(const CheckedRun& run, const Journal& journal) {
  std::vector<std::string> repaired;
  for (std::size_t i = 0; i < run.cases.size(); ++i) {
    const CaseRecord& record = run.manifest.cases[i];
    if (record.role == Role::left_out) continue;
    const bool quarantined = journal.is_quarantined(record.name, most_steps);
    if (const auto& fault = run.cases[i].fault) {
      log::warn("{} {}", *fault,
                quarantined ? "It stays in quarantine."
                            : "It is quarantined when its turn comes, unless the cache has it prepared.");
    } else if (quarantined) {
      repaired.push_back(record.name);
    }
  }
  return repaired;
}

void print_result(const RunFolder& folder, const Json& summary) {
  if (!summary.value("held_out", true)) log::warn("data.fold is all, so these figures are from the training cases");
  log::info("finished; the model is {}", folder.model());
  print(summary.contains("map") ? format_classification(summary) : format_summary(summary));
}

}  // namespace

void train_command(Process& process, const ConfigOptions& options) {
  const Config requested = load_config(options.file, options.assignments);
  const RunFolder folder{requested.output};
  Heartbeat& heartbeat = process.heartbeat();
  process.hold(folder.root);

  const std::optional<Manifest> stored = find_run(folder);
  const bool continues = stored && has_trained(folder);
  Config config = continues ? config_to_continue(requested, *stored) : requested;
  Journal journal(real_file_system(), folder.journal());
  if (const auto summary = continues ? finished_summary(folder, config.train.steps.value()) : std::nullopt) {
    // This result must not pass for that of other data.
    if (names_other_files(config, *stored)) check_stored_run(*stored, config, journal, "", heartbeat);
    print_result(folder, *summary);
    return;
  }

  Events& events = process.open_events(folder);
  protect_model(folder, journal);
  resolve_for_machine(config);
  check_folder(config.data.cache.value(), "data.cache");
  CheckedRun run;
  try {
    run = continues ? prepare_to_resume(*stored, config, journal, events, heartbeat)
                    : prepare_to_start(stored, requested, config, events, heartbeat);
  } catch (const Stopped&) {
    if (stored) sync_staged_checkpoint(folder, *stored, journal, events, heartbeat);
    throw;
  }
  store_run(folder, run.manifest, heartbeat);
  log::info("{}", describe(run.manifest));

  heartbeat.enter("building the model", config.guards.step_deadline);
  set_up_compute(run.manifest.config);
  const Plan& plan = run.manifest.plan;
  const bool segments = plan.task == Task::segmentation;
  const Json summary = train({.folder = folder,
                              .manifest = run.manifest,
                              .cases = segments ? open_case_store(run.manifest, run.cases, heartbeat, events) : nullptr,
                              .load_picture = segments ? nullptr : open_pictures(run.manifest, run.cases),
                              .repaired = review_cases(run, journal),
                              .journal = journal,
                              .events = events,
                              .heartbeat = heartbeat,
                              .encode_mask = encode_mask});
  events.record("finished", {{"step", summary["step"]}, {plan.score_name(), summary[plan.score_name()]}});
  print_result(folder, summary);
}

}  // namespace trainer
