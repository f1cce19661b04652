#pragma once

#include <chrono>

#include "base/error.h"
#include "base/log.h"
#include "base/obstacle.h"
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

// Calls `write` until it throws no IoError, for as long as the current phase's deadline allows. A name that the
// file system does not take is no use waiting for.
template <class Write>
void retry_write(const Write& write) {
  Obstacle obstacle;
  for (int attempt = 0;; ++attempt) {
    try {
      return write();
    } catch (const IoError& error) {
      if (error.is_bad_name()) throw Error(ExitCode::bad_output, "{} Use a shorter or plainer name.", error.what());
      if (stop_requested()) throw;
      obstacle.set(error.what());
      if (attempt % 120 == 0) log::warn("{} The run waits for this write; {}.", error.what(), error.remedy());
    }
    sleep_unless_stopped(std::chrono::milliseconds(250));
  }
}

}  // namespace trainer
