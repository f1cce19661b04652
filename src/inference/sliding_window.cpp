#include "inference/sliding_window.h"

#include <algorithm>
#include <cmath>

#include "sampling/warp.h"

namespace trainer {

std::vector<std::int64_t> window_starts(std::int64_t size, std::int64_t window, double overlap) {
  if (size <= window) return {(size - window) / 2};
  const std::int64_t room = size - window;
  const double longest_step = static_cast<double>(window) * (1 - overlap);
  const auto gaps = std::min(room, static_cast<std::int64_t>(std::ceil(static_cast<double>(room) / longest_step)));
  std::vector<std::int64_t> starts;
  for (std::int64_t i = 0; i <= gaps; ++i) starts.push_back(((i * room) + (gaps / 2)) / gaps);
  return starts;
}

Predictor skipping_blank_windows(const Predictor& model) {
  return [&model, blank = Image(), logits = Logits()](const Image& window) mutable {
    const auto is_near = [](float a, float b) {
      return std::abs(a - b) <= 1e-4F;
    };  // resampling leaves rounding errors
    for (std::int64_t c = 0; c < window.channels; ++c) {
      const auto values = window.channel(c);
      if (!std::ranges::all_of(values, std::bind_front(is_near, values[0]))) return model(window);
    }
    if (!std::ranges::equal(window.voxels, blank.voxels, is_near)) {
      logits = model(window);
      blank = window;
    }
    return logits;
  };
}

SlidingWindow::SlidingWindow(const VolumeView<float>& image, const Int3& patch, double overlap, Predict predict)
    : image_(image), patch_(patch), predict_(std::move(predict)) {
  for (int axis = 0; axis < 3; ++axis) windows_[axis] = windows_along(image.shape[axis], patch[axis], overlap);
}

std::vector<SlidingWindow::Window> SlidingWindow::windows_along(std::int64_t size, std::int64_t length,
                                                                double overlap) {
  const auto gaussian = [&](std::int64_t i) {
    const double distance =
        (static_cast<double>(i) - (static_cast<double>(length - 1) / 2)) * 8 / static_cast<double>(length);
    return std::exp(-distance * distance / 2);
  };
  std::vector<Window> windows;
  std::vector<double> totals(static_cast<std::size_t>(size));
  for (const std::int64_t start : window_starts(size, length, overlap)) {
    const Window& window =
        windows.emplace_back(start, std::max<std::int64_t>(0, -start), std::min(length, size - start),
                             std::vector<float>(static_cast<std::size_t>(length)));
    for (auto i = window.begin; i < window.end; ++i) totals[start + i] += gaussian(i);
  }
  for (Window& window : windows) {
    for (auto i = window.begin; i < window.end; ++i) {
      window.weights[i] = static_cast<float>(gaussian(i) / totals[window.start + i]);
    }
  }
  return windows;
}

void SlidingWindow::add(const Window& wx, const Window& wy, const Window& wz) {
  const Real3 origin{static_cast<double>(wx.start), static_cast<double>(wy.start), static_cast<double>(wz.start)};
  const Image logits = predict_(warp(image_, {.origin = origin}, patch_));
  if (!std::ranges::all_of(logits.voxels, [](float logit) { return std::isfinite(logit); })) throw NotFinite();
  while (first_slice_ + std::ssize(slices_) < wz.start + wz.end) {
    slices_.emplace_back(Int3{image_.shape[0], image_.shape[1], 1}, logits.channels);
  }
  for (auto z = wz.begin; z < wz.end; ++z) {
    Image& total = slices_[wz.start + z - first_slice_];
    for (std::int64_t c = 0; c < logits.channels; ++c) {
      for (auto y = wy.begin; y < wy.end; ++y) {
        const float* from = &logits.channel(c)[offset_of(logits.shape, 0, y, z)];
        float* to = &total.channel(c)[offset_of(total.shape, 0, wy.start + y, 0)];
        const float weight = wz.weights[z] * wy.weights[y];
        for (auto x = wx.begin; x < wx.end; ++x) to[wx.start + x] += weight * wx.weights[x] * from[x];
      }
    }
  }
}

const Image& SlidingWindow::slice(std::int64_t z) {
  const auto drop_before = [&](std::int64_t limit) {
    for (; first_slice_ < limit; ++first_slice_) slices_.pop_front();
  };
  for (; layers_done_ < windows_[2].size() && windows_[2][layers_done_].start <= z; ++layers_done_) {
    const Window& wz = windows_[2][layers_done_];
    drop_before(std::min(wz.start, z - 1));
    for (const Window& wy : windows_[1]) {
      for (const Window& wx : windows_[0]) add(wx, wy, wz);
    }
  }
  return slices_.at(z - first_slice_);
}

}  // namespace trainer
