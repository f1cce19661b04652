#pragma once

#include <atomic>
#include <vector>

#include "checkpoint/run_folder.h"
#include "telemetry/events.h"
#include "telemetry/heartbeat.h"

namespace trainer {

// What lives until the process ends, whichever command runs. It is never destroyed, so a thread that was left behind
// in a stuck call can still use it.
class Process {
 public:
  Process();

  Heartbeat& heartbeat() { return heartbeat_; }

  // Locks a folder until the process ends.
  void hold(const fs::path& folder) { locks_.emplace_back(folder); }

  // From here on, a hang and the way that the process ends are recorded there too.
  Events& open_events(const RunFolder& folder);

  // Logs the message, if any, and exits without waiting for other threads.
  [[noreturn]] void exit(ExitCode code, std::string_view message);

 private:
  [[noreturn]] void exit_hung(const std::string& phase, const std::string& report);

  std::vector<FolderLock> locks_;
  std::atomic<Events*> events_ = nullptr;
  Heartbeat heartbeat_;
};

// Results go to standard output, and the log to standard error.
void print(std::string_view text);

}  // namespace trainer
