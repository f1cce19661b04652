#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "distributed/store.h"

namespace trainer {

struct Store::Connection {
  c10::intrusive_ptr<c10d::Store> store;
};

// For c10d's own time-outs, which count the time under SIGSTOP too. PeerMonitor has the real deadlines.
constexpr std::chrono::milliseconds no_timeout = std::chrono::hours(20 * 24);

}  // namespace trainer
