#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "config/config.h"
#include "team/collectives.h"
#include "team/peer_watch.h"

namespace trainer {

// The ranks that train one run, which may be this process alone. All go through the same steps and make the same
// decisions, since they share each fact that leads to one. Every rank must make the same calls in the same order.
//
// Only rank 0's state is ever saved, and it is whole between any two steps whatever the others do. So rank 0 may give
// up a wait and throw, as for a stop. A follower waits until its process is ended.
class Team {
 public:
  // A team of one, which needs no join().
  static Team& alone();

  explicit Team(Ranks ranks) : ranks_(std::move(ranks)) {}

  // Waits for the others, calling `tick`. From then on the team must live until the process ends, which it does in
  // `on_end`. Throws Stopped and Error.
  void join(const GuardConfig& guards, Heartbeat& heartbeat, const std::function<void()>& tick,
            PeerWatch::OnEnd on_end);

  // Returns only if there is nobody to tell.
  void leave(ExitCode code, std::string_view message);

  const Ranks& ranks() const { return ranks_; }
  bool leads() const { return ranks_.leads(); }
  int size() const { return ranks_.size; }

  // As in Collectives. `subject` says what is shared, and must be the same on all ranks, or they throw.
  std::vector<std::string> gather(std::string_view subject, std::string own);
  std::string broadcast(std::string_view subject, std::string text);
  void sum(const at::Tensor& tensor);

  // The first rank's `trouble` that is not empty, if there is one.
  std::string first_of(std::string_view subject, std::string trouble);

 private:
  class Waiting;

  Ranks ranks_;
  std::unique_ptr<PeerWatch> watch_;
  std::unique_ptr<Collectives> collectives_;
};

}  // namespace trainer
