#include "base/retry.h"
#include "checkpoint/model_file.h"
#include "cli/briefing.h"
#include "cli/commands.h"
#include "cli/describe.h"
#include "cli/set_up.h"
#include "cli/stored_run.h"
#include "config/load.h"
#include "config/resume.h"
#include "config/schema.h"
#include "dataset/prepare.h"
#include "device/choice.h"
#include "formats/scan.h"
#include "predict/classify.h"
#include "predict/scores.h"
#include "report/exit_file.h"
#include "system/posix.h"
#include "system/topology.h"
#include "train/keeper.h"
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

CheckedRun prepare_to_resume(const Manifest& stored, const Config& config, const Journal& journal,
                             Heartbeat& heartbeat) {
  CheckedRun run = check_stored_run(stored, config, journal, config.data.cache.value(), heartbeat);
  prepare_cases(run.manifest, run.cases, heartbeat);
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

// In a cluster, the pod that this one replaces may still be saving.
Duration lock_patience(const Ranks& ranks) {
  if (ranks.on_one_node() && !environment_variable("KUBERNETES_SERVICE_HOST")) return std::chrono::seconds(1);
  const auto grace = parse_duration(environment_variable("TRAINER_INIT_GRACE").value_or(""));
  return grace.value_or(std::chrono::seconds(25)) + std::chrono::seconds(10);
}

void require_share_for_each(const Config& config, const Ranks& ranks) {
  if (config.train.batch_size >= ranks.size) return;
  throw Error(
      ExitCode::bad_config,
      "train.batch_size is {}, which is the batch of all ranks together, and too small for {} ranks. Use fewer, "
      "or start a new run with a larger batch.",
      config.train.batch_size.value(), ranks.size);
}

Json train_on(Process& process, const CheckedRun& run, std::vector<std::string> repaired, Team& team, Journal& journal,
              Events& events) {
  const Manifest& manifest = run.manifest;
  Heartbeat& heartbeat = process.heartbeat();
  heartbeat.enter("building the model", manifest.config.guards.step_deadline);
  take_device(process, manifest.config);
  const bool segments = manifest.plan.task == Task::segmentation;
  return train({.folder = {manifest.config.output},
                .manifest = manifest,
                .cases = segments ? open_case_store(manifest, run.cases, heartbeat, events) : nullptr,
                .load_picture = segments ? nullptr : open_pictures(manifest, run.cases),
                .repaired = std::move(repaired),
                .team = team,
                .journal = journal,
                .events = events,
                .heartbeat = heartbeat,
                .gauges = process.gauges(),
                .encode_mask = encode_mask});
}

// The status must name a refusal, or it would blame the exit before. A run that has finished stays so.
Config continue_or_refuse(Process& process, const Config& requested, const Manifest& stored) {
  try {
    return config_to_continue(requested, stored);
  } catch (const Error&) {
    if (!finished_summary({requested.output}, stored.config.train.steps.value())) process.show_in_folder(requested);
    throw;
  }
}

void lead(Process& process, const Config& requested, const Ranks& ranks) {
  const RunFolder folder{requested.output};
  Heartbeat& heartbeat = process.heartbeat();
  process.hold(folder.root, lock_patience(ranks));

  const std::optional<Manifest> stored = find_run(folder);
  const bool continues = stored && has_trained(folder);
  Config config = continues ? continue_or_refuse(process, requested, *stored) : requested;
  Journal journal(real_file_system(), folder.journal());
  if (const auto summary = continues ? finished_summary(folder, config.train.steps.value()) : std::nullopt) {
    // This result must not pass for that of other data.
    if (names_other_files(config, *stored)) check_stored_run(*stored, config, journal, "", heartbeat);
    // It may have been killed between writing the model and saying so.
    if (const Json last = read_last_exit(folder); !last.is_null() && last["exit_code"] != 0) {
      ExitFile(folder).write(ExitCode::ok, "");
    }
    print_result(folder, *summary);
    return;
  }

  Events& events = process.show_in_folder(config);
  if (is_lost_with_container(folder.root)) {
    log::warn(
        "{}: is not on a volume, so the run is lost with this container. Mount one, as with -v \"$PWD:/workspace\".",
        folder.root);
  }
  resolve_for_machine(config, requested.device, ranks);  // a node without its GPU must not cost the others a meeting
  Team* team = nullptr;
  CheckedRun run;
  std::vector<std::string> repaired;
  try {
    team = &process.join(ranks, config.guards, [] {});
    protect_model(folder, journal);
    check_folder(config.data.cache.value(), "data.cache");
    run = continues ? prepare_to_resume(*stored, config, journal, heartbeat)
                    : prepare_to_start(stored, requested, config, events, heartbeat);
    require_share_for_each(run.manifest.config, ranks);
    repaired = review_cases(run, journal);
    run.manifest.hardware = brief_followers(*team, run.manifest, journal, repaired);
  } catch (const Stopped&) {
    if (stored) sync_staged_checkpoint(folder, *stored, journal, events, heartbeat);
    throw;
  }
  if (continues) report_changes(*stored, run.manifest, events);
  store_run(folder, run.manifest, heartbeat);
  log::info("{}", describe(run.manifest));

  const Json summary = train_on(process, run, repaired, *team, journal, events);
  const char* score = run.manifest.plan.score_name();
  events.record("finished", {{"step", summary["step"]}, {score, summary[score]}});
  print_result(folder, summary);
}

bool has_finished(const Config& requested) {
  const RunFolder folder{requested.output};
  const auto stored = read_manifest(folder.manifest());
  return stored && has_trained(folder) &&
         finished_summary(folder, config_to_continue(requested, *stored).train.steps.value());
}

void follow(Process& process, const Config& requested, const Ranks& ranks) {
  log::speak_as_follower(ranks.rank);
  if (requested.device.starts_with("cuda")) choose_device(requested.device, requested.device, ranks, find_gpus());
  // Rank 0 comes to no meeting for a run that has finished.
  std::chrono::steady_clock::time_point next_look;
  Team& team = process.join(ranks, requested.guards, [&] {
    if (std::chrono::steady_clock::now() < next_look) return;
    if (has_finished(requested)) process.exit(ExitCode::ok, "");
    next_look = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  });
  const Briefing briefing = await_briefing(team, requested);
  Journal journal(briefing.decisions);
  static Events unrecorded(no_file_system(), "");  // a loader that is left behind may still use it
  train_on(process, briefing.run, briefing.repaired, team, journal, unrecorded);
}

}  // namespace

void train_command(Process& process, const ConfigOptions& options) {
  const Config requested = load_config(options.file, options.assignments);
  const Ranks ranks = ranks_from_environment();
  ranks.leads() ? lead(process, requested, ranks) : follow(process, requested, ranks);
}

}  // namespace trainer
