#include "train/gradient_sum.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

namespace trainer {
namespace {

// The fused optimisers are fastest on aligned memory.
std::int64_t aligned(std::int64_t count) { return (count + 63) / 64 * 64; }

}  // namespace

GradientSum::GradientSum(ProcessGroup& group, const NamedTensors& parameters, const NamedTensors& weights,
                         std::int64_t statistics)
    : group_(group), statistics_(statistics) {
  for (const auto& [name, parameter] : parameters) parameters_.push_back(parameter);
  for (const auto& [name, weight] : weights) {
    if (!weight.requires_grad() && weight.scalar_type() == at::kFloat) buffers_.push_back(weight);
  }
  std::vector<at::Tensor> all = parameters_;
  all.insert(all.end(), buffers_.begin(), buffers_.end());
  std::vector offsets{aligned(statistics + std::ssize(parameters_))};
  for (const at::Tensor& tensor : all) offsets.push_back(offsets.back() + aligned(tensor.numel()));
  flat_ = at::empty({offsets.back()}, at::dtype(at::kFloat).device(all.at(0).device()));
  for (std::size_t i = 0; i < all.size(); ++i) {
    places_.push_back(flat_.narrow(0, offsets[i], all[i].numel()).view(all[i].sizes()));
  }
  // NCCL takes its own memory at the first all-reduce, and after a pass LibTorch's cache may have left it none.
  if (!flat_.is_cpu()) group_.sum(flat_.zero_());
}

void GradientSum::pack(const at::Tensor& statistics, std::int64_t first) {
  const c10::NoGradGuard no_gradients;
  flat_.zero_().narrow(0, first, statistics.numel()).copy_(statistics);
  std::vector<float> counts;
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    counts.push_back(parameters_[i].grad().defined() ? 1 : 0);
    if (parameters_[i].grad().defined()) places_[i].copy_(parameters_[i].grad());
  }
  flat_.narrow(0, statistics_, std::ssize(counts))
      .copy_(upload(borrow(counts.data(), {std::ssize(counts)}, at::kFloat), flat_.device()));
  for (std::size_t i = 0; group_.is_leader() && i < buffers_.size(); ++i)
    places_[parameters_.size() + i].copy_(buffers_[i]);
}

at::Tensor GradientSum::exchange() {
  const c10::NoGradGuard no_gradients;
  group_.sum(flat_);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    parameters_[i].mutable_grad() = places_[i].to(parameters_[i].scalar_type());
  }
  for (std::size_t i = 0; i < buffers_.size(); ++i) buffers_[i].copy_(places_[parameters_.size() + i]);
  return flat_.narrow(0, 0, statistics_ + std::ssize(parameters_));
}

void GradientSum::drop_unused(const float* counts) const {
  for (const at::Tensor& parameter : parameters_) {
    if (*counts++ == 0) parameter.mutable_grad().reset();
  }
}

}  // namespace trainer
