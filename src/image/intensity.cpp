#include "image/intensity.h"

#include <algorithm>
#include <cmath>

namespace trainer {

Moments moments_of(std::span<const float> values) {
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  for (const float value : values) sum += value;
  const double mean = sum / count;
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  return {.mean = mean, .deviation = std::sqrt(squares / count)};
}

void normalize(std::span<float> values, const ChannelPlan& plan) {
  if (plan.normalization == Normalization::none) return;
  const bool windowed = plan.normalization == Normalization::ct;
  if (windowed) {
    for (float& value : values) value = static_cast<float>(std::clamp<double>(value, plan.low, plan.high));
  }
  const auto [mean, deviation] = windowed ? Moments{plan.mean, plan.deviation} : moments_of(values);
  const double scale = 1 / std::max(deviation, 1e-8);
  for (float& value : values) value = static_cast<float>((value - mean) * scale);
}

}  // namespace trainer
