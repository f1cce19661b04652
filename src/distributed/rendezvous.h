#pragma once

#include <functional>
#include <string>

#include "distributed/store.h"
#include "system/units.h"

namespace trainer {

// One start of each rank, all of which have found each other. It ends when the first of them does.
struct Session {
  Store store;
  std::string prefix;   // of its keys: a store can outlive a session
  std::string address;  // at which the others reach this rank
};

// Waits for all ranks, through any number of their restarts. Calls `tick` many times a second, and passes on what it
// throws. Throws Stopped, and Error after `deadline`.
Session rendezvous(const Ranks& ranks, Duration deadline, const std::function<void()>& tick);

}  // namespace trainer
