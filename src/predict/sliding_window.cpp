#include "predict/sliding_window.h"

#include <algorithm>
#include <cmath>

#include "image/geometry.h"
#include "image/resample.h"
#include "sampling/warp.h"

namespace trainer {
namespace {

// One window along one axis. The Gaussian and the grid of windows both factor by axis, so weights that sum to one
// along each axis sum to one at each voxel, and no volume of weights is needed.
struct Window {
  std::int64_t start;
  std::int64_t begin;  // the part of the window that lies in the image
  std::int64_t end;
  std::vector<float> weights;
};

std::vector<Window> windows_along(std::int64_t size, std::int64_t length) {
  const auto gaussian = [&](std::int64_t i) {
    const double deviations =
        (static_cast<double>(i) - (static_cast<double>(length - 1) / 2)) * 8 / static_cast<double>(length);
    return std::exp(-deviations * deviations / 2);
  };
  std::vector<Window> windows;
  std::vector<double> totals(static_cast<std::size_t>(size));
  for (const std::int64_t start : window_starts(size, length)) {
    const Window& window =
        windows.emplace_back(start, std::max<std::int64_t>(0, -start), std::min(length, size - start),
                             std::vector<float>(static_cast<std::size_t>(length)));
    for (auto i = window.begin; i < window.end; ++i) totals[start + i] += gaussian(i);
  }
  for (Window& window : windows) {
    for (auto i = window.begin; i < window.end; ++i)
      window.weights[i] = static_cast<float>(gaussian(i) / totals[window.start + i]);
  }
  return windows;
}

void add_window(Image& total, const Image& scores, const Window& wx, const Window& wy, const Window& wz) {
  for (std::int64_t c = 0; c < scores.channels; ++c) {
    for (auto z = wz.begin; z < wz.end; ++z) {
      for (auto y = wy.begin; y < wy.end; ++y) {
        const float* from = &scores.channel(c)[offset_of(scores.shape, 0, y, z)];
        float* to = &total.channel(c)[offset_of(total.shape, 0, wy.start + y, wz.start + z)];
        const float weight = wz.weights[z] * wy.weights[y];
        for (auto x = wx.begin; x < wx.end; ++x) to[wx.start + x] += weight * wx.weights[x] * from[x];
      }
    }
  }
}

}  // namespace

std::vector<std::int64_t> window_starts(std::int64_t size, std::int64_t window) {
  if (size <= window) return {(size - window) / 2};
  const std::int64_t room = size - window;
  const std::int64_t gaps = std::min(room, ((2 * room) + window - 1) / window);
  std::vector<std::int64_t> starts;
  for (std::int64_t i = 0; i <= gaps; ++i) starts.push_back(((i * room) + (gaps / 2)) / gaps);
  return starts;
}

Image sliding_window(const VolumeView<float>& image, const Int3& patch, const PatchModel& model) {
  const auto along_x = windows_along(image.shape[0], patch[0]);
  const auto along_y = windows_along(image.shape[1], patch[1]);
  Image total;
  for (const Window& z : windows_along(image.shape[2], patch[2])) {
    for (const Window& y : along_y) {
      for (const Window& x : along_x) {
        const Real3 origin{static_cast<double>(x.start), static_cast<double>(y.start), static_cast<double>(z.start)};
        const Image scores = model(warp(image, {.origin = origin}, patch));
        if (!std::ranges::all_of(scores.voxels, [](float score) { return std::isfinite(score); })) throw NotFinite();
        if (total.voxels.empty()) total = Image(image.shape, scores.channels);
        add_window(total, scores, x, y, z);
      }
    }
  }
  return total;
}

Mask segment(const PreparedCase& prepared, const Plan& plan, const PatchModel& model) {
  const Grid grid = reorient(prepared.source_grid, to_canonical(prepared.source_grid));
  const auto methods = sparing_coarse_axis(Interpolation::linear, spacing_of(grid), plan.preprocessing.spacing);
  return resample_and_choose(sliding_window(prepared.image, plan.patch, model), grid.shape, methods);
}

Volume<std::uint16_t> to_source_labels(Mask mask, const Grid& source_grid, const std::vector<ClassLabel>& classes) {
  mask = reorient(std::move(mask), inverse(to_canonical(source_grid)));
  Volume<std::uint16_t> labels(mask.shape, 1);
  std::ranges::transform(mask.voxels, labels.voxels.begin(),
                         [&](std::uint8_t index) { return static_cast<std::uint16_t>(classes[index].value); });
  return labels;
}

}  // namespace trainer
