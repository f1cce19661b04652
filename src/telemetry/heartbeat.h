#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "system/awake_clock.h"
#include "system/notify.h"
#include "system/units.h"

namespace trainer {

// Tells the init that work is moving, and notices by itself when it is not. Beats come from the work, never from a
// timer, and time under SIGSTOP does not count. Any thread may call it.
class Heartbeat {
 public:
  // Gets the phase and a full report, on the watching thread, when a deadline passes.
  using OnHang = std::function<void(const std::string& phase, const std::string& report)>;

  Heartbeat(std::string phase, Duration deadline, OnHang on_hang);

  // From now on, `deadline` without a beat is a hang. Entering a phase is a beat.
  void enter(const std::string& phase, Duration deadline);

  void beat() { ++beats_; }

  // Work is stored that a restart will not have to repeat. `what` must differ from the last time to count.
  void report_progress(const std::string& what);

  // Why the process is about to end, for the init's report. No later status replaces it.
  void report_ending(const std::string& why);

  std::string phase() const;

  // Since it was made, without the time under SIGSTOP.
  Duration awake_time();

  struct Pulse {
    std::string phase;
    Duration silence;  // since the last beat
    Duration deadline;
  };
  Pulse pulse() const;

 private:
  void watch(const std::stop_token& stop);

  const Notifier notifier_;
  const OnHang on_hang_;
  std::atomic<std::uint64_t> beats_ = 0;
  mutable std::mutex mutex_;
  AwakeClock clock_;
  std::string phase_;
  Duration deadline_;
  std::atomic<Duration> silence_ = Duration::zero();
  std::optional<std::string> ending_;
  std::condition_variable_any tick_;
  std::jthread watcher_;
};

}  // namespace trainer
