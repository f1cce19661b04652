#include "train/schedule.h"

#include <cmath>
#include <numbers>

namespace trainer {

double learning_rate_at(const TrainConfig& train, std::int64_t step, std::int64_t total_steps) {
  const double peak = train.learning_rate.value();
  const std::int64_t warmup = train.warmup_steps.value();
  if (step <= warmup) return peak * static_cast<double>(step) / static_cast<double>(warmup);
  const double done = static_cast<double>(step - warmup - 1) / static_cast<double>(total_steps - warmup);
  switch (train.schedule) {
    case Decay::polynomial: return peak * std::pow(1 - done, 0.9);
    case Decay::cosine: return peak * (1 + std::cos(std::numbers::pi * done)) / 2;
    case Decay::constant: break;
  }
  return peak;
}

}  // namespace trainer
