#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "distributed/rank_exit.h"
#include "distributed/rendezvous.h"
#include "telemetry/heartbeat.h"

namespace trainer {

// Monitors the other ranks through the store, and ends this process when the session is over, whatever its other
// threads are stuck in. One thread talks and may block; another keeps the time. It must live until the process ends.
class PeerMonitor {
 public:
  // Must not return.
  using OnEnd = std::function<void(const RankExit&)>;

  // A rank whose process does not respond for `deadline` is lost. One that lives but hangs ends itself.
  PeerMonitor(Ranks ranks, Session session, Duration deadline, Heartbeat& heartbeat, OnEnd on_end);

  // While it is set, the work of other ranks counts as this one's heartbeat. If all wait, that is a hang.
  void set_waiting(bool waiting) { waiting_ = waiting; }

  // A collective has failed, so the error that follows is not this rank's own.
  void blame_peers() { peers_failed_ = true; }

  // Tells the others, and waits for `on_end`.
  [[noreturn]] void leave(ExitCode code, std::string message);

 private:
  void poll_store();
  void poll_as_leader();
  void poll_as_follower();
  void watch_deadlines();
  void set_failure(const RankExit& failure);  // with the lock held
  void note_failure(const RankExit& failure);
  std::optional<RankExit> decide(Duration since_leaving, Duration since_failure) const;

  const Ranks ranks_;
  const Session session_;
  const Duration deadline_;
  Heartbeat& heartbeat_;
  const OnEnd on_end_;
  std::atomic<bool> waiting_ = false;
  std::atomic<bool> peers_failed_ = false;
  std::vector<std::atomic<std::int64_t>> heartbeats_;  // of each rank, as last read
  std::int64_t saves_ = 0;                             // that followers were asked for by a signal

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<RankExit> own_;
  std::optional<RankExit> failure_;  // an exit request, the final exit, or a lost rank
  bool told_ = false;                // the others know all that they need from us
};

}  // namespace trainer
