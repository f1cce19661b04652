#include "sampling/intensity_augmentation.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/simd.h"
#include "base/simd_math.h"
#include "image/intensity.h"
#include "image/resample.h"

namespace trainer {
namespace {

// Below and above 1 equally often, if the range has both.
float factor_within(const Range& range, Random& random) {
  const auto [low, high] = range;
  if (low >= 1 || high <= 1) return static_cast<float>(random.uniform(low, high));
  return static_cast<float>(random.chance(0.5) ? random.uniform(low, 1) : random.uniform(1, high));
}

void add_noise(std::span<float> values, const Int3& /*shape*/, const Range& range, Random& random) {
  std::vector<float> noise(values.size());
  random.fill_normal(noise, random.uniform(range[0], range[1]));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += noise[i];
}

void blur_axis(std::span<float> values, std::int64_t size, std::int64_t width, double sigma) {
  const std::int64_t radius = std::llround(3 * sigma);
  std::vector<float> kernel;
  float total = 0;
  for (auto k = -radius; k <= radius; ++k) {
    total += kernel.emplace_back(std::exp(-static_cast<double>(k * k) / (2 * sigma * sigma)));
  }
  // Each block is copied with its edge rows repeated, which leaves one flat loop for each tap.
  std::vector<float> padded(static_cast<std::size_t>((size + (2 * radius)) * width));
  for (std::int64_t start = 0; start < std::ssize(values); start += size * width) {
    const auto block = values.subspan(start, size * width);
    std::ranges::copy(block, &padded[radius * width]);
    for (std::int64_t k = 0; k < radius; ++k) {
      std::ranges::copy(block.first(width), &padded[k * width]);
      std::ranges::copy(block.last(width), &padded[(radius + size + k) * width]);
    }
    std::ranges::fill(block, 0.0F);
    for (std::size_t k = 0; k < kernel.size(); ++k) {
      const float weight = kernel[k] / total;
      const float* shifted = &padded[k * width];
      simd::run([=] { simd::each(block.size(), [=](std::size_t i) { block[i] += weight * shifted[i]; }); });
    }
  }
}

void blur(std::span<float> values, const Int3& shape, const Range& range, Random& random) {
  if (random.chance(0.5)) return;
  std::int64_t width = 1;
  for (const std::int64_t size : shape) {
    blur_axis(values, size, width, random.uniform(range[0], range[1]));
    width *= size;
  }
}

void scale_brightness(std::span<float> values, const Int3& /*shape*/, const Range& range, Random& random) {
  const float factor = factor_within(range, random);
  simd::change(values, [=](float value) { return value * factor; });
}

void scale_contrast(std::span<float> values, const Int3& /*shape*/, const Range& range, Random& random) {
  const float factor = factor_within(range, random);
  const auto mean = static_cast<float>(moments_of(values).mean);
  const Extremes ends = extremes_of(values);
  simd::change(values, [=](float value) { return simd::clamp(mean + (factor * (value - mean)), ends.low, ends.high); });
}

void lower_resolution(std::span<float> values, const Int3& shape, const Range& range, Random& random) {
  if (random.chance(0.5)) return;
  const double coarser = 1 / random.uniform(range[0], range[1]);
  Int3 small = shape;
  for (std::int64_t& size : small) {  // thick slices are coarse already
    if (std::ranges::max(shape) <= 3 * size) size = std::llround(std::max(static_cast<double>(size) / coarser, 1.0));
  }
  // As PyTorch's "nearest-exact", which nnU-Net uses here.
  const auto source_of = [&](std::int64_t i, int axis) { return ((2 * i) + 1) * shape[axis] / (2 * small[axis]); };
  Image image(small, 1);
  for (auto out = image.voxels.begin();
       const std::int64_t row : std::views::iota(std::int64_t{0}, small[1] * small[2])) {
    const float* from = &values[offset_of(shape, 0, source_of(row % small[1], 1), source_of(row / small[1], 2))];
    for (std::int64_t x = 0; x < small[0]; ++x) *out++ = from[source_of(x, 0)];
  }
  using enum Interpolation;
  image = resample(std::move(image), shape, {linear, linear, linear});
  std::ranges::copy(image.voxels, values.begin());
}

// Keeps the mean and the standard deviation.
void apply_gamma(std::span<float> values, const Int3& /*shape*/, const Range& range, Random& random) {
  const float gamma = factor_within(range, random);
  const Extremes ends = extremes_of(values);
  if (ends.low == ends.high) return;
  const Moments before = moments_of(values);
  simd::change(values, [=](float value) {
    const float share = (value - ends.low) / (ends.high - ends.low);
    const float power = simd::exp(gamma * simd::log(share));
    return share > 0 ? power : 0;
  });
  const Moments after = moments_of(values);
  const double scale = before.deviation / after.deviation;
  simd::change(values, [=](float value) { return static_cast<float>(((value - after.mean) * scale) + before.mean); });
}

void apply_inverted_gamma(std::span<float> values, const Int3& shape, const Range& range, Random& random) {
  simd::change(values, std::negate());
  apply_gamma(values, shape, range, random);
  simd::change(values, std::negate());
}

}  // namespace

void augment_intensities(Image& patch, const Augmentation& augment, Key key) {
  const auto maybe = [&](std::string_view name, double probability, const Range& range, auto change) {
    Random random(key.with(name));
    if (!random.chance(probability)) return;
    for (std::int64_t channel = 0; channel < patch.channels; ++channel)
      change(patch.channel(channel), patch.shape, range, random);
  };
  maybe("noise", augment.noise, augment.noise_range, add_noise);
  maybe("blur", augment.blur.value(), augment.blur_range, blur);
  maybe("brightness", augment.brightness.value(), augment.brightness_range, scale_brightness);
  maybe("contrast", augment.contrast.value(), augment.contrast_range, scale_contrast);
  maybe("low_resolution", augment.low_resolution.value(), augment.low_resolution_range, lower_resolution);
  maybe("inverted_gamma", augment.inverted_gamma.value(), augment.gamma_range, apply_inverted_gamma);
  maybe("gamma", augment.gamma.value(), augment.gamma_range, apply_gamma);
}

}  // namespace trainer
