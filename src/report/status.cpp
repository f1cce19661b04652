#include "report/status.h"

#include <thread>

#include "checkpoint/journal.h"
#include "checkpoint/manifest.h"
#include "report/exit_file.h"
#include "report/fold_status.h"
#include "report/history.h"
#include "storage/folder_lock.h"
#include "system/records.h"

namespace trainer {
namespace {

std::string time_text(double seconds) {
  return format_time(WallTime(std::chrono::milliseconds(std::llround(seconds * 1e3))));
}

Json read_live(const RunFolder& folder) {
  for (int attempt = 0; attempt < 3; ++attempt) {
    try {
      return read_sealed(folder.status());
    } catch (const Error&) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));  // it may have been half written
    }
  }
  return Json::object();
}

// Replaces `live` with a newer one, if one comes.
bool still_changes(const RunFolder& folder, Json& live) {
  for (Duration waited{}; waited < 3 * status_interval; waited += status_interval / 10) {
    std::this_thread::sleep_for(status_interval / 10);
    if (const Json newer = read_live(folder); !newer.empty() && std::exchange(live, newer) != newer) return true;
  }
  return false;
}

// What a run's history does not tell.
struct Present {
  std::optional<std::string> holder;
  Json live = Json::object();  // the holder's status.json
  bool is_fresh = false;       // whether that still changes
  std::optional<DurableCheckpoint> checkpoint;
};

std::pair<std::string, std::string> state_while_held(const std::string& holder, const Json& live, bool is_fresh) {
  if (!is_fresh) {
    if (live.empty()) return {"preparing", holder + " holds the folder, but has written no status."};
    return {"paused", fmt::format("{} holds the folder, but has not updated its status for {}: it is under SIGSTOP or "
                                  "`docker pause`, or its disk is blocked.",
                                  holder, format_seconds(seconds_now() - time_of(live)))};
  }
  const double silence = number_in(live, "silent_seconds").value_or(0);
  const double deadline = number_in(live, "deadline_seconds").value_or(0);
  const std::string phase = text_in(live, "phase");
  if (const std::string obstacle = text_in(live, "obstacle");
      !obstacle.empty() && silence > 2 * to_seconds(status_interval) && phase != "training") {
    return {"stalled", fmt::format("{} This has held up {} for {}.", obstacle, phase, format_seconds(silence))};
  }
  if (silence > std::min(deadline / 2, std::max(60.0, 10 * number_in(live, "step_seconds").value_or(0)))) {
    return {"stalled", fmt::format("{} has made no progress for {}, and counts as a hang at {}. In flight: {}.", phase,
                                   format_seconds(silence), format_seconds(deadline), text_in(live, "in_flight"))};
  }
  return {number_in(live, "step") ? "training" : "preparing", fmt::format("{}, by {}", phase, holder)};
}

std::string state_after(const Start& start) {
  if (!start.exit_code || *start.exit_code > 128) return "dead";
  if (start.exit_code == to_int(ExitCode::ok)) return "finished";
  return start.exit_code == to_int(ExitCode::stopped) ? "stopped" : "failed";
}

Json describe(const Start& start) {
  return {{"time", time_text(start.last_heard)},
          {"exit_code", start.exit_code ? Json(*start.exit_code) : Json()},
          {"cause", start.reason}};
}

std::vector<std::string> quarantined_cases(const Journal& journal) {
  std::vector<std::string> names;
  for (const Json& decision : journal.decisions()) {
    const std::string name = decision["subject"];
    if (journal.is_quarantined(name, most_steps) && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

Json status_of(const RunFolder& folder, const Present& present) {
  const auto& [holder, live, is_fresh, checkpoint] = present;
  const std::vector<Json> events = read_lines(folder.events());
  std::vector<Start> starts = list_starts(events, read_last_exit(folder));
  if (starts.empty() && !holder) {
    throw Error(ExitCode::usage, "{}: holds no run. Name the folder that is the config's `output`.", folder.root);
  }
  const auto [state, detail] =
      holder ? state_while_held(*holder, live, is_fresh) : std::pair(state_after(starts.back()), starts.back().reason);

  Json restarts = Json::array();
  for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
    if (starts[i].exit_code != to_int(ExitCode::ok)) restarts.push_back(describe(starts[i]));
  }
  std::map<std::string, std::string> warnings;
  Json pseudo_dice;
  for (const Json& event : events) {
    if (text_in(event, "event") == "pseudo_dice" && number_in(event, "mean")) {
      pseudo_dice = {{"step", event.value("step", Json())},
                     {"mean", event["mean"]},
                     {"classes", event.value("classes", Json::object())}};
    }
    if (text_in(event, "event") == "launched") warnings.clear();
    if (text_in(event, "event") == "warning") warnings[text_in(event, "kind")] = text_in(event, "cause");
  }
  if (const std::string obstacle = text_in(live, "obstacle"); !obstacle.empty()) warnings["storage"] = obstacle;
  // When one file is damaged, the rest of the status matters most.
  const auto or_warn = [&](const char* kind, Json fallback, const auto& read) -> Json {
    try {
      return read();
    } catch (const Error& error) {
      warnings[kind] = error.what();
      return fallback;
    }
  };
  Json steps = or_warn("bad_manifest", Json(), [&] {
    const auto manifest = number_in(live, "steps") ? std::nullopt : read_manifest_head(folder.manifest());
    return manifest ? manifest->at("config").at("train").at("steps") : live.value("steps", Json());
  });
  const Json quarantined = or_warn("bad_journal", Json::array(), [&] {
    const Journal journal(no_file_system(), folder.journal());
    if (steps.is_number() && !holder && (journal.has_end() || journal.value_at(Decision::Kind::reschedule, most_steps)))
      steps = journal.last_step(steps);
    return Json(quarantined_cases(journal));
  });
  if (steps == most_steps) steps = Json();  // a time limit has yet to decide
  // metrics.jsonl falls behind on a full disk.
  const Json latest = number_in(live, "loss") ? live : last_line(folder.metrics());
  return {{"state", state},
          {"detail", detail},
          {"step", static_cast<std::int64_t>(number_in(latest, "step").value_or(0))},
          {"steps", steps},
          {"loss", latest.is_object() ? latest.value("loss", Json()) : Json()},
          {"pseudo_dice", pseudo_dice},
          {"seconds_left", live.value("seconds_left", Json())},
          {"checkpoint",
           checkpoint ? Json{{"step", checkpoint->step}, {"age_seconds", seconds_now() - checkpoint->time}} : Json()},
          {"last_exit", holder ? (restarts.empty() ? Json() : restarts.back()) : describe(starts.back())},
          {"restarts", restarts},
          {"quarantined", quarantined},
          {"warnings", warnings}};
}

}  // namespace

Json read_status(const RunFolder& folder) {
  if (is_present(CrossValidationFolder{folder.root}.description())) return read_fold_status({folder.root});
  Present present{.holder = holder_of(folder.root)};
  if (present.holder || !number_in(read_last_exit(folder), "exit_code")) {
    // Until a new holder has written its first status, the folder has that of the process before.
    const bool is_former = present.holder && !is_locked(folder.status());
    Json live = read_live(folder);
    const bool is_recent = !is_former && std::abs(seconds_now() - time_of(live)) < 2 * to_seconds(status_interval);
    // A status without a step may be from just before training began, so the next one decides.
    const bool is_conclusive = is_recent && number_in(live, "step");
    present.is_fresh = present.holder ? is_conclusive || still_changes(folder, live) || is_recent
                                      : !live.empty() && still_changes(folder, live);
    if (present.holder && !holder_of(folder.root)) return read_status(folder);  // it has ended meanwhile
    // Some network and virtual-machine file systems do not show a lock to other machines.
    if (!present.holder && present.is_fresh) present.holder = read_signature(folder.root).holder;
    if (present.holder == "") present.holder = "another process";
    if (present.holder && (present.is_fresh || !is_former)) present.live = live;
  }
  present.checkpoint = newest_checkpoint(folder);
  return status_of(folder, present);
}

Json read_status(const RemoteCopy& copy) {
  const RunFolder folder{copy.path()};
  Present present;
  if (const Lease& lease = copy.head().lease; !lease.released && !copy.has_expired_lease()) {
    present = {.holder = lease.holder, .live = copy.head().status, .is_fresh = !copy.head().status.empty()};
  }
  for (const auto& [name, file] : copy.index()) {
    if (const auto step = checkpoint_step_of(name))
      present.checkpoint = {*step, static_cast<double>(file.modified_ns) / 1e9};
  }
  return status_of(folder, present);
}

std::vector<std::string> status_files() {
  const RunFolder run;
  return {run.events(), run.last_exit(), run.journal(), run.manifest(), run.metrics()};
}

bool is_running(const Json& status) {
  return std::ranges::count(std::array{"preparing", "training", "stalled", "paused"}, text_in(status, "state")) > 0;
}

}  // namespace trainer
