#include "cli/process.h"

#include <unistd.h>

#include "base/log.h"
#include "base/requests.h"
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

Process::Process()
    : heartbeat_("starting", start_deadline,
                 [this](const std::string& phase, const std::string& report) { exit_hung(phase, report); }) {}

Events& Process::open_events(FileSystem& files, const RunFolder& folder) {
  events_ = new Events(files, folder.events());
  return *events_;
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

void Process::undo() {
  if (const auto* action = undo_.exchange(nullptr)) (*action)();
}

void Process::end(ExitCode code, std::string_view message) {
  heartbeat_.enter("exiting", std::chrono::minutes(1));
  if (!message.empty()) heartbeat_.report_ending(std::string(message));
  if (Events* events = events_) {
    if (code == ExitCode::stopped) {
      events->record("stopped", {{"cause", memory_is_short() ? "memory_guard" : "signal"}});
    } else if (code != ExitCode::ok) {
      events->record("failed", {{"exit_code", to_int(code)}, {"cause", message}});
    }
    events->flush(flush_patience);
  }
  if (!message.empty()) log::write(code == ExitCode::stopped ? log::Level::info : log::Level::error, message);
  undo();
  ::_exit(to_int(code));
}

void Process::exit_hung(const std::string& phase, const std::string& report) {
  exit_soon_anyway(ExitCode::io_error);
  heartbeat_.report_ending(report);
  Events* events = events_;
  if (events != nullptr) events->record("hang", {{"phase", phase}, {"cause", report}});
  log::write(log::Level::error, report);
  if (events != nullptr) events->flush(flush_patience);
  undo();
  ::_exit(to_int(ExitCode::io_error));
}

void print(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text) && errno != EPIPE) throw IoError("standard output", "write", errno);
}

}  // namespace trainer
