#include "image/intensity.h"

#include <algorithm>
#include <cmath>

#include "base/simd.h"

namespace trainer {
namespace {

// Summed one by one. Another order would change a prepared case's last bits, and so need a new prepared_case_format.
Moments moments_in_order(std::span<const float> values) {
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  for (const float value : values) sum += value;
  const double mean = sum / count;
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  return {.mean = mean, .deviation = std::sqrt(squares / count)};
}

// What is subtracted, and what the result is divided by.
Moments shift_and_scale(std::span<const float> values, const ChannelPlan& plan) {
  if (plan.normalization == Normalization::zscore) return moments_in_order(values);
  if (plan.normalization == Normalization::rgb_to_0_1) return {.mean = 0, .deviation = 255};
  if (plan.normalization != Normalization::rescale_to_0_1) return {.mean = plan.mean, .deviation = plan.deviation};
  const auto [low, high] = extremes_of(values);
  return {.mean = low, .deviation = static_cast<double>(high) - low};
}

}  // namespace

Moments moments_of(std::span<const float> values) {
  return simd::run([=] {
    const auto count = static_cast<double>(values.size());
    const double mean = simd::sum<double>(std::ssize(values), [=](std::int64_t i) { return values[i]; }) / count;
    const auto squares =
        simd::sum<double>(std::ssize(values), [=](std::int64_t i) { return (values[i] - mean) * (values[i] - mean); });
    return Moments{.mean = mean, .deviation = std::sqrt(squares / count)};
  });
}

Extremes extremes_of(std::span<const float> values) {
  return simd::run([=] {
    const auto value = [=](std::int64_t i) { return values[i]; };
    return Extremes{
        .low = simd::fold(std::ssize(values), values[0], value, [](float a, float b) { return simd::min(a, b); }),
        .high = simd::fold(std::ssize(values), values[0], value, [](float a, float b) { return simd::max(a, b); })};
  });
}

void normalize(std::span<float> values, const ChannelPlan& plan) {
  if (plan.normalization == Normalization::none) return;
  const bool clips = plan.normalization == Normalization::ct;
  const float low = clips ? static_cast<float>(plan.low) : -INFINITY;
  const float high = clips ? static_cast<float>(plan.high) : INFINITY;
  const Moments moments = shift_and_scale(values, plan);
  const double scale = 1 / std::max(moments.deviation, 1e-8);
  simd::change(values,
               [=](float value) { return static_cast<float>((simd::clamp(value, low, high) - moments.mean) * scale); });
}

void normalize(Image& image, const std::vector<ChannelPlan>& channels) {
  for (std::int64_t c = 0; c < image.channels; ++c) normalize(image.channel(c), channels[c]);
}

void normalize_inside(std::span<float> values, const Mask& inside) {
  std::vector<float> kept;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (inside.voxels[i] != 0) kept.push_back(values[i]);
  }
  if (!kept.empty()) normalize(kept, {.name = "", .normalization = Normalization::zscore});
  for (std::size_t i = 0, next = 0; i < values.size(); ++i) values[i] = inside.voxels[i] != 0 ? kept[next++] : 0;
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
