#include "inference/sliding_window.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "model/network.h"
#include "sampling/warp.h"

namespace trainer {
namespace {

bool is_near(float a, float b) { return std::abs(a - b) <= 1e-4F; }  // resampling leaves rounding errors

// The one value of each channel; empty unless each has only one.
std::vector<float> blank_values(const Image& patch) {
  std::vector<float> values;
  for (std::int64_t c = 0; c < patch.channels; ++c) {
    const auto channel = patch.channel(c);
    if (!std::ranges::all_of(channel, std::bind_front(is_near, channel[0]))) return {};
    values.push_back(channel[0]);
  }
  return values;
}

}  // namespace

std::int64_t windows_in_batch(const Int3& patch, const std::string& device) {
  const std::int64_t voxels = device == "cpu" ? 1 << 17 : 1 << 22;
  return std::clamp<std::int64_t>(voxels / product(patch), 1, 32);
}

SlidingWindow::SlidingWindow(const VolumeView<float>& image, const Predictor& model, WindowOptions options)
    : image_(image),
      model_(model),
      options_(std::move(options)),
      schedule_(image.shape, options_.patch, options_.overlap, options_.find_doubt != nullptr) {
  for (int axis = 0; axis < 3; ++axis) spans_[axis] = spans_along(axis);
  for (const Span& span : spans_[2]) {
    if (span.start > 0) slabs_[span.start];
    slabs_[span.start + span.end];
  }
}

std::vector<SlidingWindow::Span> SlidingWindow::spans_along(int axis) const {
  const std::int64_t size = image_.shape[axis];
  const std::int64_t length = options_.patch[axis];
  const double peak = std::ceil(static_cast<double>(length - 1) / 2);
  const auto gaussian = [&](std::int64_t i) {
    const double distance = (static_cast<double>(i) - peak) * 8 / static_cast<double>(length);
    return std::exp(-distance * distance / 2);
  };
  std::vector<Span> spans;
  std::vector<double> totals(static_cast<std::size_t>(size));
  for (const std::int64_t start : schedule_.starts(axis)) {
    const Span& span =
        spans.emplace_back(start, std::max<std::int64_t>(0, -start), std::min(length, size - start), at::Tensor());
    for (auto i = span.begin; i < span.end; ++i) totals[start + i] += gaussian(i);
  }
  for (Span& span : spans) {
    std::vector<float> weights;
    for (auto i = span.begin; i < span.end; ++i)
      weights.push_back(static_cast<float>(gaussian(i) / totals[span.start + i]));
    std::vector<std::int64_t> shape(static_cast<std::size_t>(axis) + 1, 1);
    shape[0] = std::ssize(weights);
    span.weights = upload(borrow(weights.data(), shape, at::kFloat), at::Device(model_.device));
  }
  return spans;
}

NetworkOutput SlidingWindow::run_on(const std::vector<Image>& patches) const {
  const auto [x, y, z] = options_.network_patch;
  std::vector<at::Tensor> batch;
  batch.reserve(patches.size());
  for (const Image& patch : patches)
    batch.push_back(borrow(patch.voxels.data(), {patch.channels, z, y, x}, at::kFloat));
  return model_.run(stack_on(at::Device(model_.device), batch));
}

// A blank window ends the batch, so that a long run of them cannot hold many slabs open.
void SlidingWindow::run_batch() {
  if (pending_.empty()) std::ranges::copy(schedule_.next_pass(), std::back_inserter(pending_));
  std::vector<Image> patches;
  std::vector<float> blank;
  while (blank.empty() && std::ssize(patches) < std::min(options_.batch_size, std::ssize(pending_))) {
    Real3 origin{};
    for (int axis = 0; axis < 3; ++axis)
      origin[axis] = static_cast<double>(spans_[axis][pending_[patches.size()][axis]].start);
    blank = blank_values(patches.emplace_back(warp(image_, {.origin = origin}, options_.patch, options_.padding)));
  }
  const bool is_known = !blank.empty() && std::ranges::equal(blank, blank_.values, is_near);
  if (is_known) patches.pop_back();
  if (!patches.empty()) {
    const auto output = std::make_shared<NetworkOutput>(run_on(patches));
    for (std::int64_t i = 0; i < std::ssize(patches); ++i) add_next(*output, i);
    if (!blank.empty() && !is_known) blank_ = {.values = blank, .output = output};
  }
  if (is_known) add_next(*blank_.output, -1);
  options_.on_batch(fraction_done_);
}

// Host memory does not come from LibTorch, so that device_memory_limit does not count it even on a CPU.
at::Tensor SlidingWindow::new_slab(std::int64_t outputs, std::int64_t depth) const {
  const std::array shape{outputs, depth, image_.shape[1], image_.shape[0]};
  if (!options_.sums_on_host) return at::zeros(shape, at::Device(model_.device));
  const auto memory = std::make_shared<Image>(Int3{image_.shape[0], image_.shape[1], depth}, outputs);
  return at::from_blob(memory->voxels.data(), shape, [memory](void*) {}, at::kFloat);
}

// The product is always the device's and a sum is rounded alike everywhere, so it does not matter where the slabs are.
void SlidingWindow::add_next(const NetworkOutput& output, std::int64_t sample) {
  const Int3 window = pending_.front();
  pending_.pop_front();
  const Int3 grid{std::ssize(spans_[0]), std::ssize(spans_[1]), std::ssize(spans_[2])};
  fraction_done_ = std::max(fraction_done_, static_cast<double>(offset_of(grid, window[0] + 1, window[1], window[2])) /
                                                static_cast<double>(product(grid)));
  const at::Tensor voxels = output.voxel_logits[0][sample];
  if (options_.on_window)
    options_.on_window(voxels, output.head_logits.defined() ? output.head_logits[sample] : at::Tensor());
  if (schedule_.wants_reports()) {
    const at::Tensor doubt = options_.find_doubt(voxels).cpu().contiguous();
    schedule_.report(window, {static_cast<const std::uint8_t*>(doubt.const_data_ptr()), doubt.nbytes()});
  }

  const Span *x = &spans_[0][window[0]], *y = &spans_[1][window[1]], *z = &spans_[2][window[2]];
  const auto inside = [&](const at::Tensor& values) {
    return values.reshape({-1, options_.patch[2], options_.patch[1], options_.patch[0]})
        .slice(1, z->begin, z->end)
        .slice(2, y->begin, y->end)
        .slice(3, x->begin, x->end);
  };
  const at::Tensor weights = z->weights * y->weights * x->weights;
  if (output.votes.defined()) options_.on_votes(inside(output.votes[sample]), weights);
  const std::int64_t outputs = voxels.size(0) + (schedule_.is_adaptive() ? 1 : 0);
  // With x last, unlike a network's output.
  at::Tensor weighted = at::empty({outputs, weights.size(0), weights.size(1), weights.size(2)}, voxels.options());
  at::Tensor of_logits = weighted.narrow(0, 0, voxels.size(0));
  at::mul_out(of_logits, inside(voxels), weights);
  if (schedule_.is_adaptive()) weighted[-1].copy_(weights);
  if (options_.sums_on_host) weighted = weighted.cpu();
  const std::int64_t top = z->start + z->begin;
  for (std::int64_t first = top; first < z->start + z->end;) {
    auto& [end, slab] = *slabs_.upper_bound(first);
    if (!slab.defined()) slab = new_slab(outputs, end - first);
    slab.narrow(2, y->start + y->begin, weighted.size(2))
        .narrow(3, x->start + x->begin, weighted.size(3))
        .add_(weighted.slice(1, first - top, end - top));
    first = end;
  }
}

at::Tensor SlidingWindow::slice(std::int64_t z) {
  const auto next_start = [&] {
    return std::min(schedule_.next_start(), pending_.empty() ? INT64_MAX : spans_[2][pending_.front()[2]].start);
  };
  for (;; run_batch()) {
    for (; slabs_.begin()->first <= std::min(z, next_start()); slabs_.erase(slabs_.begin()))
      first_slice_ = slabs_.begin()->first;
    if (next_start() > z) break;
  }
  at::Tensor logits = slabs_.begin()
                          ->second.select(1, z - first_slice_)
                          .to(at::Device(model_.device), at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  if (schedule_.is_adaptive()) logits = logits.slice(0, 0, -1) / logits[-1];
  if (!std::isfinite(logits.sum().item<float>())) throw NotFinite();
  return logits;
}

}  // namespace trainer
