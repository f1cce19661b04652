#pragma once

#include <functional>
#include <string>

#include "distributed/store.h"
#include "system/units.h"

namespace trainer {

// One start of each rank, all of which have found each other. It ends when the first of them does.
struct Session {
  Ranks ranks;
  Store store;
  std::string prefix;                       // of its keys: a store can outlive a session
  std::string address;                      // at which the others reach this rank
  std::function<bool()> has_newcomer = {};  // for rank 0 of an elastic job: whether a node waits, and there is room
};

// What tells the ranks of one run from those of another that was given the same port.
struct RunIdentity {
  std::string place;  // the run's bucket, or else its output folder as this rank names it
  std::string token;  // that rank 0 left in the output folder; empty if this rank sees none

  bool is_same_run(const RunIdentity& leaders) const {
    return token.empty() ? place == leaders.place : token == leaders.token;
  }
};

// It is asked again and again, since rank 0 may start later than this rank.
using IdentifyRun = std::function<RunIdentity()>;

// Waits for all ranks, through any number of their restarts. Calls `tick` many times a second, and passes on what it
// throws. Throws Stopped, and Error after `deadline` or if the port belongs to another job.
Session rendezvous(const Ranks& ranks, Duration deadline, const IdentifyRun& identify,
                   const std::function<void()>& tick);

}  // namespace trainer
