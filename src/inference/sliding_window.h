#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "config/plan.h"
#include "inference/predictor.h"
#include "inference/window_schedule.h"

namespace trainer {

struct WindowOptions {
  Int3 patch{};                     // along the image's axes
  Int3 network_patch{};             // the same voxels, as the network takes them; see plan/slices.h
  std::vector<float> padding = {};  // as `warp` takes it
  double overlap = 0.5;
  std::int64_t batch_size = 1;
  bool sums_on_host = false;  // for an image that does not fit on the device; it changes no result

  // If set, the schedule is adaptive. From a window's logits, it gives true wherever they are not certain background.
  std::function<at::Tensor(const at::Tensor& voxels)> find_doubt = {};

  // Gets an ensemble's votes for the part of each window that lies in the image, and the weights of those voxels.
  std::function<void(const at::Tensor& votes, const at::Tensor& weights)> on_votes = {};

  // Gets each window's logits, without the batch's dimension. The head's are undefined if there is none.
  std::function<void(const at::Tensor& voxels, const at::Tensor& head)> on_window = {};
  std::function<void(double fraction_done)> on_batch = [](double) {};
};

// How many windows keep a device busy. It does not depend on the free memory, since it can change the rounding.
std::int64_t windows_in_batch(const Int3& patch, const std::string& device);

// Logits for a whole image, from Gaussian-weighted sliding windows. They are made as they are asked for, and only a
// window's depth of slices is held, or half as much again if the schedule is adaptive. The image itself stays in host
// memory.
class SlidingWindow {
 public:
  // Keeps the reference to `model`.
  SlidingWindow(const VolumeView<float>& image, const Predictor& model, WindowOptions options);

  // (output, y, x), on the model's device. `z` must rise from call to call. Throws NotFinite.
  at::Tensor slice(std::int64_t z);

 private:
  // One window along one axis. The Gaussian and the grid of windows both factor by axis, so weights that sum to one
  // along each axis sum to one at each voxel. Only if windows are left out are the weights summed too.
  struct Span {
    std::int64_t start;
    std::int64_t begin;  // the part of the window that lies in the image
    std::int64_t end;
    at::Tensor weights;  // of that part
  };

  // A window that holds only air is the same wherever it lies, so the model runs on the first, and the later ones get
  // its logits.
  struct Blank {
    std::vector<float> values;                    // of each channel
    std::shared_ptr<const NetworkOutput> output;  // of a batch that it is the last of
  };

  std::vector<Span> spans_along(int axis) const;
  NetworkOutput run_on(const std::vector<Image>& patches) const;
  void run_batch();
  void add_next(const NetworkOutput& output, std::int64_t sample);
  at::Tensor new_slab(std::int64_t outputs, std::int64_t depth) const;

  VolumeView<float> image_;
  const Predictor& model_;
  WindowOptions options_;
  WindowSchedule schedule_;
  std::array<std::vector<Span>, 3> spans_;
  std::deque<Int3> pending_;  // of the present pass
  double fraction_done_ = 0;
  Blank blank_;

  // The sums, cut wherever a window begins or ends along z, by the slice after their last. A slab is (output, z, y, x),
  // and is undefined until a window reaches it.
  std::map<std::int64_t, at::Tensor> slabs_;
  std::int64_t first_slice_ = 0;  // of the first slab
};

}  // namespace trainer
