#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "system/awake_clock.h"

namespace trainer {

// A bar with speed and time left on a terminal; elsewhere, a plain line now and then. For one thread.
class Progress {
 public:
  // `unit` is what is counted, such as "step". Plain lines are at least `interval` apart.
  Progress(std::string label, std::string unit, std::int64_t done, std::int64_t total, Duration interval);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(std::int64_t done, const std::string& detail = "") { update_partly(static_cast<double>(done), detail); }

  void set_total(std::int64_t total) { total_ = static_cast<double>(total); }

  // For units that take long, and whose own progress is known.
  void update_partly(double done, const std::string& detail = "");

 private:
  using Clock = std::chrono::steady_clock;

  std::string label_;
  std::string unit_;
  double done_;
  double total_;
  Duration interval_;
  Clock::time_point updated_ = Clock::now();
  Clock::time_point shown_ = Clock::now();
  double recent_seconds_ = 0;  // both fade, so that the speed follows the last few hundred units
  double recent_units_ = 0;
};

}  // namespace trainer
