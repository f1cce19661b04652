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
  if (plan.normalization == Normalization::ct) {
    for (float& value : values) value = static_cast<float>(std::clamp<double>(value, plan.low, plan.high));
  }
  const auto [mean, deviation] =
      plan.normalization == Normalization::zscore ? moments_of(values) : Moments{plan.mean, plan.deviation};
  const double scale = 1 / std::max(deviation, 1e-8);
  for (float& value : values) value = static_cast<float>((value - mean) * scale);
}

void normalize(Image& image, const std::vector<ChannelPlan>& channels) {
  for (std::int64_t c = 0; c < image.channels; ++c) normalize(image.channel(c), channels[c]);
}

Image to_grey(const Image& colour) {
  Image grey(colour.shape, 1);
  for (std::int64_t c = 0; const float weight : {0.299F, 0.587F, 0.114F}) {
    const auto values = colour.channel(c++);
    for (std::size_t i = 0; i < values.size(); ++i) grey.voxels[i] += weight * values[i];
  }
  return grey;
}

}  // namespace trainer
