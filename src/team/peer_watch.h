#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "team/ending.h"
#include "team/meeting.h"
#include "telemetry/heartbeat.h"

namespace trainer {

// Follows the other ranks through the board, and ends this process when the session is over, whatever its other
// threads are stuck in. One thread talks and may block; another keeps the time. It must live until the process ends.
class PeerWatch {
 public:
  // Must not return.
  using OnEnd = std::function<void(const Ending&)>;

  // A rank whose process gives no sign for `deadline` is lost. One that lives but hangs ends itself.
  PeerWatch(Ranks ranks, Session session, Duration deadline, Heartbeat& heartbeat, OnEnd on_end);

  // While it is set, the work of other ranks counts as this one's heartbeat. If all wait, that is a hang.
  void set_waiting(bool waiting) { waiting_ = waiting; }

  // A collective has failed, so the error that follows is not this rank's own.
  void blame_peers() { peers_failed_ = true; }

  // Tells the others, and waits for `on_end`.
  [[noreturn]] void leave(ExitCode code, std::string message);

 private:
  void talk();
  void talk_as_leader();
  void talk_as_follower();
  void keep_time();
  void set_trouble(const Ending& trouble);  // with the lock held
  void note_trouble(const Ending& trouble);
  std::optional<Ending> decide(Duration since_leaving, Duration since_trouble) const;

  const Ranks ranks_;
  const Session session_;
  const Duration deadline_;
  Heartbeat& heartbeat_;
  const OnEnd on_end_;
  std::atomic<bool> waiting_ = false;
  std::atomic<bool> peers_failed_ = false;
  std::vector<std::atomic<std::int64_t>> pulses_;  // of each rank, as last read
  std::int64_t saves_ = 0;                         // that followers were asked for by a signal

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Ending> own_;
  std::optional<Ending> trouble_;  // a plea, the verdict, or a loss
  bool told_ = false;              // the others know all that they need from us
};

}  // namespace trainer
