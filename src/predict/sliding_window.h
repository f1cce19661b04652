#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "base/error.h"
#include "image/volume.h"

namespace trainer {

class NotFinite : public Error {
 public:
  NotFinite()
      : Error(ExitCode::cannot_continue,
              "the model's scores are not finite, so its training diverged. Train with a lower train.learning_rate.") {}
};

// Where windows start along an axis: evenly spread, sharing `overlap` of their length or more. A short axis gets one,
// centred.
std::vector<std::int64_t> window_starts(std::int64_t size, std::int64_t window, double overlap);

// Scores for a whole image, from windows that each count most at their centre. They are made as they are asked for,
// and only a window's depth of slices is held.
class SlidingWindow {
 public:
  using Score = std::function<Image(const Image& patch)>;

  SlidingWindow(const VolumeView<float>& image, const Int3& patch, double overlap, Score score);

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
  Score score_;
  std::array<std::vector<Window>, 3> windows_;
  std::size_t layers_done_ = 0;
  std::deque<Image> slices_;
  std::int64_t first_slice_ = 0;
};

}  // namespace trainer
