#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "team/board.h"

namespace trainer {

struct Board::Connection {
  c10::intrusive_ptr<c10d::Store> store;
};

// For c10d's own time-outs, which count the time under SIGSTOP too. PeerWatch has the real deadlines.
constexpr std::chrono::milliseconds no_timeout = std::chrono::hours(20 * 24);

}  // namespace trainer
