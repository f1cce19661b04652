#include "cli/process.h"

#include <unistd.h>

#include "base/log.h"
#include "base/requests.h"
#include "report/exit_file.h"
#include "report/monitor.h"
#include "report/status.h"
#include "system/posix.h"

namespace trainer {
namespace {

constexpr Duration start_deadline = std::chrono::minutes(10);
constexpr Duration flush_patience = std::chrono::seconds(1);

// Last words can block, on a full pipe or a dead disk.
void exit_soon_anyway(ExitCode code) {
  std::thread([code] {
    std::this_thread::sleep_for(3 * flush_patience);
    ::_exit(to_int(code));
  }).detach();
}

}  // namespace

struct Process::Showing {
  Showing(const Config& config, const RunFolder& folder, const Heartbeat& heartbeat, const Gauges& gauges)
      : events(real_file_system(), folder.events()), exit_file(folder), log_file(folder.log(), config.log.max_size) {
    events.record("launched", {{"after", exit_file.previous()}});
    log::copy_to([this](std::string_view line) { log_file.append(line); });
    monitor.emplace(config, heartbeat, gauges, events);
    note_current_run(folder);
  }

  // The record can block on a dead disk, so it comes last.
  void close(ExitCode code, std::string_view reason) {
    events.flush(flush_patience);
    log_file.flush(flush_patience / 4);
    exit_file.write(code, reason);
  }

  Events events;
  const ExitFile exit_file;
  const BoundedLog log_file;
  std::optional<Monitor> monitor;
};

Process::Process()
    : heartbeat_("starting", start_deadline,
                 [this](const std::string& phase, const std::string& report) { exit_hung(phase, report); }) {}

Events& Process::show_in_folder(const Config& config) {
  showing_ = new Showing(config, {config.output}, heartbeat_, gauges_);
  return showing_.load()->events;
}

Team& Process::join(const Ranks& ranks, const GuardConfig& guards, const std::function<void()>& tick) {
  team_.emplace(ranks).join(guards, heartbeat_, tick,
                            [this](const Ending& ending) { end(ending.code, ending.message); });
  return *team_;
}

void Process::exit(ExitCode code, std::string_view message) {
  heartbeat_.enter("exiting", std::chrono::minutes(1));
  if (team_) team_->leave(code, message);
  end(code, message);
}

void Process::end(ExitCode code, std::string_view message) {
  heartbeat_.enter("exiting", std::chrono::minutes(1));
  if (!message.empty()) heartbeat_.report_ending(std::string(message));
  Showing* showing = showing_;
  if (showing != nullptr && code == ExitCode::stopped) {
    showing->events.record("stopped", {{"cause", memory_is_short() ? "memory_guard" : "signal"}});
  } else if (showing != nullptr && code != ExitCode::ok) {
    showing->events.record("failed", {{"exit_code", to_int(code)}, {"cause", message}});
  }
  leave(code, message);
}

void Process::exit_hung(const std::string& phase, const std::string& report) {
  exit_soon_anyway(ExitCode::io_error);
  heartbeat_.report_ending(report);
  if (Showing* showing = showing_) showing->events.record("hang", {{"phase", phase}, {"cause", report}});
  leave(ExitCode::io_error, report);
}

void Process::leave(ExitCode code, std::string_view message) {
  if (!message.empty()) log::write(code == ExitCode::stopped ? log::Level::info : log::Level::error, message);
  exit_soon_anyway(code);
  if (Showing* showing = showing_) showing->close(code, message);
  if (const auto* undo = undo_.exchange(nullptr)) (*undo)();
  ::_exit(to_int(code));
}

void print(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text) && errno != EPIPE) throw IoError("standard output", "write", errno);
}

}  // namespace trainer
