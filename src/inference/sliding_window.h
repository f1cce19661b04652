#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "inference/predictor.h"

namespace trainer {

// Where windows start along an axis: evenly spread, overlapping by at least the fraction `overlap`. A short axis gets
// one, centred.
std::vector<std::int64_t> window_starts(std::int64_t size, std::int64_t window, double overlap);

// A window that holds only air is the same wherever it lies, so `model` runs on the first, and the later ones get its
// logits. The result keeps the reference to `model`.
Predictor skipping_blank_windows(const Predictor& model);

// Logits for a whole image, from Gaussian-weighted sliding windows. They are made as they are asked for,
// and only a window's depth of slices is held.
class SlidingWindow {
 public:
  using Predict = std::function<Image(Image patch)>;

  SlidingWindow(const VolumeView<float>& image, const Int3& patch, double overlap, Predict predict);

  // `z` may go back by one at most. Throws NotFinite.
  const Image& slice(std::int64_t z);

 private:
  // One window along one axis. The Gaussian and the grid of windows both factor by axis, so weights that sum to one
  // along each axis sum to one at each voxel, and no volume of weights is needed.
  struct Window {
    std::int64_t start;
    std::int64_t begin;  // the part of the window that lies in the image
    std::int64_t end;
    std::vector<float> weights;
  };

  static std::vector<Window> windows_along(std::int64_t size, std::int64_t length, double overlap);
  void add(const Window& wx, const Window& wy, const Window& wz);

  VolumeView<float> image_;
  Int3 patch_;
  Predict predict_;
  std::array<std::vector<Window>, 3> windows_;
  std::size_t layers_done_ = 0;
  std::deque<Image> slices_;
  std::int64_t first_slice_ = 0;
};

}  // namespace trainer
