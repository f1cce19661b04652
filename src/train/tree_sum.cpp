#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <bit>

#include "train/gradient_sum.h"
#include "train/rank_exchange.h"

namespace trainer {
namespace {

// A missing gradient is added as a zero, as it is between ranks, since even that can turn -0 into 0.
at::Tensor add_gradients(const at::Tensor& left, const at::Tensor& right) {
  if (left.defined() && right.defined()) return left.add_(right);
  const at::Tensor& only = left.defined() ? left : right;
  return only.defined() ? only.add_(0) : only;
}

class GradientHook final : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit GradientHook(std::function<void()> call) : call_(std::move(call)) {}
  void operator()(const at::Tensor& /*parameter*/) override { call_(); }

 private:
  std::function<void()> call_;
};

// Adds up this rank's subtrees as a binary counter carries, so it holds one partial sum for each level.
class TreeSum final : public GradientSum {
 public:
  TreeSum(GradientSumSources sources, const ShardPlan& plan)
      : rank_(sources.group.ranks().rank), partial_sums_(sources.parameters.size()) {
    if (sources.group.size() > 1) ranks_ = std::make_unique<RankExchange>(sources, plan);
    parameters_ = std::move(sources.parameters);
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      torch::autograd::impl::set_post_acc_grad_hooks(parameters_[i], std::make_unique<GradientHook>([this, i] {
                                                       if (eager_shard_) take(i, *eager_shard_);
                                                     }));
    }
  }
  TreeSum(const TreeSum&) = delete;
  TreeSum& operator=(const TreeSum&) = delete;
  ~TreeSum() override {
    for (const at::Tensor& parameter : parameters_) torch::autograd::impl::post_acc_grad_hooks(parameter).reset();
  }

  void begin(const ShardPlan& plan) override {
    subtrees_ = plan.subtrees_of(rank_);
    last_taken_.assign(parameters_.size(), -1);
    if (ranks_) ranks_->begin(plan);
  }

  void take_as_they_come(int shard) override { eager_shard_ = shard; }

  void take_rest(int shard) override {
    eager_shard_.reset();
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (last_taken_[i] != shard) take(i, shard);
    }
  }

  void pack(const at::Tensor& losses) override {
    losses_ = losses;
    if (ranks_) ranks_->pack(losses);
  }

  void flush() override {
    if (ranks_) ranks_->flush();
  }

  at::Tensor exchange() override {
    const c10::NoGradGuard no_gradients;
    return ranks_ ? ranks_->exchange() : losses_;
  }

  void discard() override {
    eager_shard_.reset();
    for (auto& sums : partial_sums_) sums.clear();
  }

 private:
  void take(std::size_t index, int shard) {
    last_taken_[index] = shard;
    const auto subtree = std::ranges::upper_bound(subtrees_, shard, {}, &Subtree::end);
    const bool is_last = shard + 1 == subtree->end;
    std::vector<at::Tensor>& sums = partial_sums_[index];
    at::Tensor sum = std::exchange(parameters_[index].mutable_grad(), {});
    const std::int64_t carries =
        is_last ? std::ssize(sums) : std::countr_one(static_cast<unsigned>(shard - subtree->first));
    for (std::int64_t i = 0; i < carries; ++i, sums.pop_back()) sum = add_gradients(sums.back(), sum);
    if (!is_last) {
      sums.push_back(std::move(sum));
    } else if (ranks_) {
      ranks_->put(index, subtree - subtrees_.begin(), sum);
    } else {
      parameters_[index].mutable_grad() = std::move(sum);
    }
  }

  const int rank_;
  std::vector<at::Tensor> parameters_;
  std::unique_ptr<RankExchange> ranks_;  // if there are several

  // Of the attempt under way:
  std::vector<Subtree> subtrees_;
  std::vector<std::vector<at::Tensor>> partial_sums_;  // by parameter
  std::vector<int> last_taken_;                        // by parameter, the shard
  std::optional<int> eager_shard_;
  at::Tensor losses_;
};

}  // namespace

std::unique_ptr<GradientSum> make_tree_sum(GradientSumSources sources, const ShardPlan& plan) {
  return std::make_unique<TreeSum>(std::move(sources), plan);
}

}  // namespace trainer
