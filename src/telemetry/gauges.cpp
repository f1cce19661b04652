#include "telemetry/gauges.h"

#include "base/statistics.h"

namespace trainer {

void Gauges::start_at(std::int64_t step, std::int64_t last_step) {
  const std::scoped_lock lock(mutex_);
  reading_.step = step;
  reading_.last_step = last_step;
}

void Gauges::add_step(std::int64_t step, const Json& metrics, const StepTimes& times) {
  const std::scoped_lock lock(mutex_);
  reading_.step = step;
  if (!metrics.contains("skipped")) {
    reading_.loss = metrics["loss"].get<double>();
    reading_.learning_rate = metrics["learning_rate"].get<double>();
  }
  reading_.total.waiting += times.waiting;
  reading_.total.computing += times.computing;
  recent_.push_back(times.waiting + times.computing);
  if (recent_.size() > 100) recent_.pop_front();
}

void Gauges::add_saving(double seconds) {
  const std::scoped_lock lock(mutex_);
  reading_.total.saving += seconds;
}

void Gauges::set_metric(double metric) {
  const std::scoped_lock lock(mutex_);
  reading_.metric = metric;
}

void Gauges::set_last_step(std::int64_t last_step) {
  const std::scoped_lock lock(mutex_);
  reading_.last_step = last_step;
}

void Gauges::set_pseudo_dice(Json by_class) {
  const std::scoped_lock lock(mutex_);
  reading_.pseudo_dice = std::move(by_class);
}

Gauges::Reading Gauges::read() const {
  std::unique_lock lock(mutex_);
  Reading reading = reading_;
  const std::vector recent(recent_.begin(), recent_.end());
  lock.unlock();
  if (!recent.empty()) reading.step_seconds = percentile(recent, 0.5);
  return reading;
}

}  // namespace trainer
