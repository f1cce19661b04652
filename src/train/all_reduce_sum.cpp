#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>

#include "train/gradient_sum.h"

namespace trainer {
namespace {

// Everything goes in one flat buffer. Its layout decides the order of the sum, so a run must keep the one that it
// started with.
class AllReduceSum final : public GradientSum {
 public:
  explicit AllReduceSum(GradientSumSources sources)
      : group_(sources.group),
        losses_(sources.losses),
        parameters_(std::move(sources.parameters)),
        buffers_(std::move(sources.buffers)) {
    std::erase_if(buffers_, [](const at::Tensor& buffer) { return buffer.scalar_type() != at::kFloat; });
    std::vector<at::Tensor> all = parameters_;
    all.insert(all.end(), buffers_.begin(), buffers_.end());
    std::vector offsets{aligned_count(losses_ + std::ssize(parameters_))};
    for (const at::Tensor& tensor : all) offsets.push_back(offsets.back() + aligned_count(tensor.numel()));
    flat_ = at::empty({offsets.back()}, at::dtype(at::kFloat).device(all.at(0).device()));
    for (std::size_t i = 0; i < all.size(); ++i) {
      places_.push_back(flat_.narrow(0, offsets[i], all[i].numel()).view(all[i].sizes()));
    }
    // NCCL takes its own memory at the first all-reduce, and after a pass LibTorch's cache may have left it none.
    if (!flat_.is_cpu()) group_.sum(flat_.zero_());
  }

  // A rank has one shard, whose gradients stay with the parameters until pack().
  void begin(const ShardPlan& /*plan*/) override {}
  void take_as_they_come(int /*shard*/) override {}
  void take_rest(int /*shard*/) override {}
  void flush() override {}
  void discard() override {}

  void pack(const at::Tensor& losses) override {
    const c10::NoGradGuard no_gradients;
    flat_.zero_().narrow(0, 0, losses_).copy_(losses);
    std::vector<float> counts;
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      counts.push_back(parameters_[i].grad().defined() ? 1 : 0);
      if (parameters_[i].grad().defined()) places_[i].copy_(parameters_[i].grad());
    }
    flat_.narrow(0, losses_, std::ssize(counts))
        .copy_(upload(borrow(counts.data(), {std::ssize(counts)}, at::kFloat), flat_.device()));
    for (std::size_t i = 0; group_.is_leader() && i < buffers_.size(); ++i)
      places_[parameters_.size() + i].copy_(buffers_[i]);
  }

  at::Tensor exchange() override {
    const c10::NoGradGuard no_gradients;
    group_.sum(flat_);
    for (std::size_t i = 0; i < parameters_.size(); ++i) parameters_[i].mutable_grad() = places_[i];
    for (std::size_t i = 0; i < buffers_.size(); ++i) buffers_[i].copy_(places_[parameters_.size() + i]);
    return flat_.narrow(0, 0, losses_ + std::ssize(parameters_));
  }

 private:
  ProcessGroup& group_;
  std::int64_t losses_;
  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> buffers_;
  at::Tensor flat_;
  std::vector<at::Tensor> places_;  // of the parameters, and then of the buffers
};

}  // namespace

std::unique_ptr<GradientSum> make_all_reduce_sum(GradientSumSources sources) {
  return std::make_unique<AllReduceSum>(std::move(sources));
}

}  // namespace trainer
