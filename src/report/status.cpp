#include "report/status.h"

#include <unistd.h>

#include <array>
#include <thread>

#include "checkpoint/journal.h"
#include "checkpoint/manifest.h"
#include "report/exit_file.h"
#include "report/history.h"
#include "system/records.h"
#include "system/text.h"
#include "system/topology.h"

namespace trainer {
namespace {

constexpr std::size_t most_listed = 5;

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

std::pair<std::string, std::string> state_while_held(const RunFolder& folder, const std::string& holder, Json& live) {
  const bool is_fresh = std::abs(seconds_now() - time_of(live)) < 2 * to_seconds(status_interval);
  if (!is_fresh && !still_changes(folder, live)) {
    if (live.empty()) return {"preparing", holder + " holds the folder, but has written no status."};
    return {"paused",
            fmt::format("{} holds the folder, but has been still for {}: it is under SIGSTOP or `docker pause`, "
                        "or its disk blocks.",
                        holder, format_seconds(seconds_now() - time_of(live)))};
  }
  const double silence = number_in(live, "silent_seconds").value_or(0);
  const double deadline = number_in(live, "deadline_seconds").value_or(0);
  const std::string phase = text_in(live, "phase");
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

std::vector<std::string> quarantined_cases(const RunFolder& folder) {
  const Journal journal(no_file_system(), folder.journal());
  std::vector<std::string> names;
  for (const Json& decision : journal.decisions()) {
    const std::string name = decision["subject"];
    if (journal.is_quarantined(name, most_steps) && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

// A link takes no room, so it can be made on a full tmpfs. Containers can share /dev/shm, but not their host name.
fs::path link_to_current_run() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("/dev/shm/trainer-run-{}", host.data());
}

}  // namespace

Json read_status(const RunFolder& folder) {
  auto holder = holder_of(folder.root);
  const std::vector<Json> events = read_records(folder.events());
  std::vector<Start> starts = list_starts(events, read_last_exit(folder));
  if (starts.empty() && !holder) {
    throw Error(ExitCode::usage, "{}: holds no run. Name the folder that the config's `output` does.", folder.root);
  }
  Json live = holder || !starts.back().exit_code ? read_live(folder) : Json::object();
  // Some network and virtual-machine file systems do not show a lock to other machines.
  if (!holder && !live.empty() && still_changes(folder, live)) holder = "a process whose lock is not seen from here";
  if (!holder) live = Json::object();
  const auto [state, detail] =
      holder ? state_while_held(folder, *holder, live) : std::pair(state_after(starts.back()), starts.back().reason);

  Json restarts = Json::array();
  for (std::size_t i = 0; i + 1 < starts.size(); ++i) {
    if (starts[i].exit_code != to_int(ExitCode::ok)) restarts.push_back(describe(starts[i]));
  }
  std::map<std::string, std::string> warnings;
  for (const Json& event : events) {
    if (text_in(event, "event") == "launched") warnings.clear();
    if (text_in(event, "event") == "warning") warnings[text_in(event, "kind")] = text_in(event, "cause");
  }
  // A damaged file is just when the rest is wanted.
  const auto or_warn = [&](const char* kind, Json fallback, const auto& read) -> Json {
    try {
      return read();
    } catch (const Error& error) {
      warnings[kind] = error.what();
      return fallback;
    }
  };
  const Json steps = or_warn("bad_manifest", Json(), [&] {
    const auto manifest = number_in(live, "steps") ? std::nullopt : read_manifest(folder.manifest());
    return manifest ? Json(manifest->config.train.steps.value()) : live.value("steps", Json());
  });
  const Json quarantined = or_warn("bad_journal", Json::array(), [&] { return Json(quarantined_cases(folder)); });
  // metrics.jsonl falls behind on a full disk.
  const Json latest = number_in(live, "loss") ? live : last_record(folder.metrics());
  const auto checkpoint = newest_checkpoint(folder);
  return {{"state", state},
          {"detail", detail},
          {"step", static_cast<std::int64_t>(number_in(latest, "step").value_or(0))},
          {"steps", steps},
          {"loss", latest.is_object() ? latest.value("loss", Json()) : Json()},
          {"seconds_left", live.value("seconds_left", Json())},
          {"checkpoint",
           checkpoint ? Json{{"step", checkpoint->step}, {"age_seconds", seconds_now() - checkpoint->time}} : Json()},
          {"last_exit", holder ? (restarts.empty() ? Json() : restarts.back()) : describe(starts.back())},
          {"restarts", restarts},
          {"quarantined", quarantined},
          {"warnings", warnings}};
}

std::string format_status(const Json& status) {
  std::string text;
  const auto row = [&](std::string_view name, std::string value) {
    std::ranges::replace_if(value, [](unsigned char c) { return c < ' '; }, ' ');
    text += fmt::format("{:<13}{}\n", name, value);
  };
  row("state", text_in(status, "state"));
  if (status["detail"] != status["state"]) row("", text_in(status, "detail"));
  std::string progress = to_line(status["step"]);
  if (!status["steps"].is_null()) progress += " of " + to_line(status["steps"]);
  if (const auto loss = number_in(status, "loss")) progress += fmt::format(", loss {:.4f}", *loss);
  if (const auto left = number_in(status, "seconds_left")) progress += fmt::format(", {} left", format_seconds(*left));
  row("step", progress);
  const Json& checkpoint = status["checkpoint"];
  row("checkpoint", checkpoint.is_null() ? "none"
                                         : fmt::format("step {}, durable for {}", to_line(checkpoint["step"]),
                                                       format_seconds(checkpoint["age_seconds"])));
  const Json& restarts = status["restarts"];
  row("restarts", fmt::format("{}{}", restarts.size(),
                              restarts.size() > most_listed ? ", the latest after:"
                              : restarts.empty()            ? ""
                                                            : ", after:"));
  for (std::size_t i = restarts.size() - std::min(restarts.size(), most_listed); i < restarts.size(); ++i) {
    row("", fmt::format("{}Z  {}", text_in(restarts[i], "time").substr(0, 19), text_in(restarts[i], "cause")));
  }
  row("quarantined", status["quarantined"].empty() ? "none" : join(status["quarantined"], ", "));
  for (const Json& warning : status["warnings"]) row("warning", warning);
  return text;
}

void note_current_run(const RunFolder& folder) {
  if (!in_container()) return;
  std::error_code ignored;
  fs::remove(link_to_current_run(), ignored);
  fs::create_symlink(folder.root, link_to_current_run(), ignored);
}

std::optional<RunFolder> current_run() {
  std::error_code error;
  const fs::path target = fs::read_symlink(link_to_current_run(), error);
  return error ? std::nullopt : std::optional(RunFolder{target});
}

}  // namespace trainer
