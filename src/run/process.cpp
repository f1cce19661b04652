#include "run/process.h"

#include <unistd.h>

#include "base/log.h"
#include "base/requests.h"
#include "report/current_run.h"
#include "report/exit_file.h"
#include "report/monitor.h"

namespace trainer {
namespace {

constexpr Duration start_deadline = std::chrono::minutes(10);
constexpr Duration flush_patience = std::chrono::seconds(1);

// The final log message can block, on a full pipe or a dead disk.
void exit_soon_anyway(ExitCode code) {
  std::thread([code] {
    std::this_thread::sleep_for(3 * flush_patience);
    ::_exit(to_int(code));
  }).detach();
}

}  // namespace

struct Process::Reporting {
  Reporting(const RunSettings& settings, const RunFolder& folder, const Heartbeat& heartbeat, const Gauges& gauges)
      : events(real_file_system(), folder.events()), exit_file(folder), log_file(folder.log(), settings.log.max_size) {
    events.record("launched", {{"after", exit_file.previous()}});
    log::copy_to([this](std::string_view line) { log_file.append(line); });
    monitor.emplace(settings, heartbeat, gauges, events);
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

Events& Process::report_to_folder(const RunSettings& settings) {
  reporting_ = new Reporting(settings, {settings.output}, heartbeat_, gauges_);
  return reporting_.load()->events;
}

ProcessGroup& Process::join(const Ranks& ranks, const GuardConfig& guards, const std::function<void()>& tick) {
  group_.emplace(ranks).join(guards, heartbeat_, tick,
                             [this](const RankExit& ending) { end(ending.code, ending.message); });
  return *group_;
}

void Process::exit(ExitCode code, std::string_view message) {
  heartbeat_.enter("exiting", std::chrono::minutes(1));
  if (group_) group_->leave(code, message);
  end(code, message);
}

void Process::end(ExitCode code, std::string_view message) {
  heartbeat_.enter("exiting", std::chrono::minutes(1));
  if (!message.empty()) heartbeat_.report_ending(std::string(message));
  Reporting* reporting = reporting_;
  if (reporting != nullptr && code == ExitCode::stopped) {
    reporting->events.record("stopped", {{"cause", memory_is_short() ? "memory_guard" : "signal"}});
  } else if (reporting != nullptr && code != ExitCode::ok) {
    reporting->events.record("failed", {{"exit_code", to_int(code)}, {"cause", message}});
  }
  leave(code, message);
}

void Process::exit_hung(const std::string& phase, const std::string& report) {
  exit_soon_anyway(ExitCode::io_error);
  heartbeat_.report_ending(report);
  if (Reporting* reporting = reporting_) reporting->events.record("hang", {{"phase", phase}, {"cause", report}});
  leave(ExitCode::io_error, report);
}

void Process::leave(ExitCode code, std::string_view message) {
  if (!message.empty()) log::write(code == ExitCode::stopped ? log::Level::info : log::Level::error, message);
  exit_soon_anyway(code);
  if (Reporting* reporting = reporting_) reporting->close(code, message);
  if (const auto* undo = undo_.exchange(nullptr)) (*undo)();
  ::_exit(to_int(code));
}

}  // namespace trainer
