#include "distributed/rendezvous_wait.h"

#include "base/log.h"
#include "base/requests.h"
#include "system/notify.h"

namespace trainer {

void RendezvousWait::pause(Duration duration) {
  for (const Duration began = now_; now_ - began < duration; advance()) std::this_thread::sleep_for(pace);
}

void RendezvousWait::advance() {
  now_ = clock_.advance(pace);
  throw_if_stop_requested();
  tick_();
  if (now_ - deadline_from_ > deadline_) {
    if (has_other_nodes_) Notifier().send({.peers = Peers::absent});
    throw Error(ExitCode::io_error,
                "the ranks did not complete the rendezvous {} within {}: {}. Check that all are running and can reach "
                "each other, or raise guards.join_deadline.",
                place_, format_duration(deadline_), obstacle_);
  }
  if (now_ < next_remark_) return;
  next_remark_ = now_ + std::chrono::seconds(30);
  log::warn("waiting for the other ranks {}: {}", place_, obstacle_);
}

}  // namespace trainer
