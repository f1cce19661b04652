#pragma once

#include <chrono>

#include "base/error.h"
#include "base/log.h"
#include "base/requests.h"

namespace trainer {

constexpr int read_tries = 5;

// Calls `read` until it throws no IoError, up to five times in three seconds. The last error is passed on.
template <class Read>
auto retry_read(const Read& read) {
  Duration pause = std::chrono::milliseconds(200);
  for (int attempt = 1;; ++attempt, pause *= 2) {
    try {
      return read();
    } catch (const IoError& error) {
      if (attempt == read_tries) throw;
      log::warn("{} Trying again ({} of {}).", error.what(), attempt + 1, read_tries);
    }
    sleep_unless_stopped(pause);
  }
}

// Calls `write` until it throws no IoError, for as long as the current phase's deadline allows.
template <class Write>
void retry_write(const Write& write) {
  for (int attempt = 0;; ++attempt) {
    try {
      return write();
    } catch (const IoError& error) {
      if (stop_requested()) throw;
      if (attempt % 120 == 0)
        log::warn("{} The run waits for this write; free some space, or fix the disk.", error.what());
    }
    sleep_unless_stopped(std::chrono::milliseconds(250));
  }
}

}  // namespace trainer
