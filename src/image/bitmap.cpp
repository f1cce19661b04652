#include "image/bitmap.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "image/intensity.h"

namespace trainer {
namespace {

// Keys' kernel, with a = -0.5.
double bicubic(double x) {
  x = std::abs(x);
  if (x >= 2) return 0;
  return x < 1 ? 1 + (x * x * ((1.5 * x) - 2.5)) : 2 + (x * (-4 + (x * (2.5 - (0.5 * x)))));
}

// The old pixels that make up a new one.
struct FilterTaps {
  std::int64_t first = 0;
  std::vector<float> weights;
};

std::vector<FilterTaps> taps_along(std::int64_t size, double start, double length, std::int64_t side) {
  const double step = length / static_cast<double>(side);
  const double spread = std::max(step, 1.0);
  std::vector<FilterTaps> all(static_cast<std::size_t>(side));
  for (double index = 0.5; FilterTaps& taps : all) {
    const double centre = start + (index++ * step);
    taps.first = std::max<std::int64_t>(std::llround(centre - (2 * spread)), 0);
    float total = 0;
    for (auto i = taps.first; i < std::min<std::int64_t>(std::llround(centre + (2 * spread)), size); ++i) {
      total += taps.weights.emplace_back(bicubic((static_cast<double>(i) + 0.5 - centre) / spread));
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return all;
}

template <class T>
Image resize(const Bitmap& bitmap, const std::vector<T>& values, const Rectangle& box, std::int64_t side) {
  const std::vector<FilterTaps> across = taps_along(bitmap.width, box.left, box.width, side);
  const std::vector<FilterTaps> down = taps_along(bitmap.height, box.top, box.height, side);
  const std::int64_t channels = bitmap.channels;
  const std::int64_t left = across.front().first;
  std::vector<float> row((across.back().first + across.back().weights.size() - left) * channels);
  Image image({side, side, 1}, 3);
  for (std::int64_t y = 0; y < side; ++y) {
    std::ranges::fill(row, 0.0F);
    for (auto old_y = down[y].first; const float weight : down[y].weights) {
      const T* from = &values[((old_y++ * bitmap.width) + left) * channels];
      for (std::size_t i = 0; i < row.size(); ++i) row[i] += weight * static_cast<float>(from[i]);
    }
    for (std::int64_t c = 0; c < image.channels; ++c) {
      for (std::int64_t x = 0; x < side; ++x) {
        float sum = 0;
        for (auto i = ((across[x].first - left) * channels) + (c % channels); const float weight : across[x].weights) {
          sum += weight * row[std::exchange(i, i + channels)];
        }
        image.channel(c)[(y * side) + x] = std::clamp(sum / std::numeric_limits<T>::max(), 0.0F, 1.0F);
      }
    }
  }
  return image;
}

}  // namespace

Image resized_crop(const Bitmap& bitmap, const Rectangle& box, std::int64_t side) {
  return std::visit([&](const auto& values) { return resize(bitmap, values, box, side); }, bitmap.values);
}

Image view_to_classify(const Bitmap& bitmap, const Plan& plan) {
  Rectangle box{.width = static_cast<double>(bitmap.width), .height = static_cast<double>(bitmap.height)};
  if (const double side = plan.preprocessing.centre_crop * std::min(box.width, box.height); side > 0) {
    box = {.left = (box.width - side) / 2, .top = (box.height - side) / 2, .width = side, .height = side};
  }
  Image image = resized_crop(bitmap, box, plan.patch[0]);
  normalize(image, plan.preprocessing.channels);
  return image;
}

}  // namespace trainer
