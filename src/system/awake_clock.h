#pragma once

#include <chrono>

#include "system/units.h"

namespace trainer {

// Elapsed time without pauses. SIGSTOP and `docker pause` give no notice, so the clock infers them: its owner
// reads it at a known pace, and a gap far longer than that pace counts as one step of the pace.
class AwakeClock {
 public:
  using Source = std::chrono::steady_clock;

  explicit AwakeClock(Source::time_point start = Source::now()) : last_(start) {}

  // The awake time since construction. `longest_wait` is how long the owner meant to sleep since the last call.
  Duration advance(Duration longest_wait, Source::time_point now = Source::now()) {
    const auto gap = std::chrono::duration_cast<Duration>(now - last_);
    last_ += gap;
    elapsed_ += gap - scheduling_slack > longest_wait ? longest_wait : gap;
    return elapsed_;
  }

 private:
  static constexpr Duration scheduling_slack = std::chrono::milliseconds(100);

  Source::time_point last_;
  Duration elapsed_{};
};

}  // namespace trainer
