#pragma once

#include <chrono>
#include <deque>
#include <mutex>
#include <optional>

#include "base/json.h"

namespace trainer {

// In seconds.
struct StepTimes {
  double waiting = 0;  // for data
  double computing = 0;
  double saving = 0;
};

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Where training stands. The loop writes it, and the monitor reads it; neither holds the lock for more than a copy.
class Gauges {
 public:
  struct Reading {
    std::optional<std::int64_t> step;  // none before the state is loaded
    std::int64_t last_step = 0;
    std::optional<double> loss;
    std::optional<double> learning_rate;
    std::optional<double> metric;        // of this start's latest validation
    Json pseudo_dice = Json::object();   // by class
    StepTimes total;                     // in this start
    std::optional<double> step_seconds;  // the recent median, which a pause does not affect
  };

  void start_at(std::int64_t step, std::int64_t last_step);
  void add_step(std::int64_t step, const Json& metrics, const StepTimes& times);
  void add_saving(double seconds);
  void set_last_step(std::int64_t last_step);
  void set_metric(double metric);
  void set_pseudo_dice(Json by_class);

  Reading read() const;

 private:
  mutable std::mutex mutex_;
  Reading reading_;
  std::deque<double> recent_;
};

}  // namespace trainer
