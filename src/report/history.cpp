#include "report/history.h"

#include "base/read_file.h"
#include "checkpoint/directory.h"
#include "system/records.h"

namespace trainer {
namespace {

double to_seconds_since_1970(WallTime time) { return std::chrono::duration<double>(time.time_since_epoch()).count(); }

// A record without a code says only that nobody wrote one, so the start's own last event knows more.
void take_ending(Start& start, const Json& record) {
  const auto code = number_in(record, "exit_code");
  if (!code && (start.exit_code || !record.is_object())) return;
  start.exit_code = code;
  start.reason = text_in(record, "reason");
  if (code) start.last_heard = std::max(start.last_heard, time_of(record));
}

}  // namespace

double seconds_now() { return to_seconds_since_1970(std::chrono::system_clock::now()); }

double time_of(const Json& record) {
  return to_seconds_since_1970(parse_time(text_in(record, "time")).value_or(WallTime()));
}

std::optional<DurableCheckpoint> newest_checkpoint(const RunFolder& folder) {
  const CheckpointDirectory directory(no_file_system(), folder.checkpoints());
  for (int attempt = 0; attempt < 3; ++attempt) {
    try {
      const auto steps = directory.steps();
      if (steps.empty()) break;
      return DurableCheckpoint{steps.back(),
                               static_cast<double>(stamp_of(directory.file(steps.back())).modified_ns) / 1e9};
    } catch (const IoError&) {
      continue;  // it may have been pruned meanwhile
    }
  }
  return std::nullopt;
}

std::vector<Start> list_starts(const std::vector<Json>& events, const Json& last_exit) {
  std::vector<Start> starts;
  bool has_launches = false;  // older folders have none
  bool has_loaded = false;
  std::string before;
  for (const Json& event : events) {
    const std::string kind = text_in(event, "event");
    has_launches = has_launches || kind == "launched";
    const bool loads = (kind == "started" || kind == "resumed") && before != "rolled_back";
    if (kind == "launched" && !starts.empty()) take_ending(starts.back(), event.value("after", Json()));
    if (kind == "launched" || starts.empty() || (loads && !has_launches && (has_loaded || starts.back().exit_code))) {
      starts.push_back({.time = time_of(event), .reason = "it exited without recording a cause."});
    }
    has_loaded = has_loaded || loads;
    Start& start = starts.back();
    start.last_heard = time_of(event);
    const std::string cause = text_in(event, "cause");
    if (kind == "finished") take_ending(start, {{"exit_code", ExitCode::ok}, {"reason", kind}});
    if (kind == "stopped")
      take_ending(start, {{"exit_code", ExitCode::stopped}, {"reason", "stopped on request: " + cause}});
    if (kind == "hang") take_ending(start, {{"exit_code", ExitCode::io_error}, {"reason", cause}});
    if (kind == "failed") take_ending(start, {{"exit_code", event.value("exit_code", Json())}, {"reason", cause}});
    before = kind;
  }
  if (starts.empty() && last_exit.is_object())
    starts.push_back({.time = time_of(last_exit), .last_heard = time_of(last_exit)});
  if (!starts.empty()) take_ending(starts.back(), last_exit);
  return starts;
}

}  // namespace trainer
