#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "system/units.h"

namespace trainer {

// Runs writes on a thread of its own, and repeats each until it no longer throws. A newer write for the same key
// replaces one that has not succeeded, which bounds the memory that waits here. Any thread may call it.
class BackgroundWriter {
 public:
  explicit BackgroundWriter(const char* thread_name);

  void submit(const std::string& key, std::function<void()> write);

  // Whether every write had succeeded within that time.
  bool wait(Duration patience);

  // Why a write that is still waiting failed last.
  std::optional<std::string> failure() const;

 private:
  struct Job {
    std::string key;
    std::function<void()> write;
  };

  void run(const std::stop_token& stop);

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::list<Job> jobs_;
  bool busy_ = false;
  std::optional<std::string> failure_;
  std::jthread thread_;
};

}  // namespace trainer
