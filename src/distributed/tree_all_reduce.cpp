#include "distributed/tree_all_reduce.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <bit>

namespace trainer {
namespace {

// Several buckets, so that most can travel during the backward pass, each large enough to be worth a collective.
std::int64_t slice_size_for(std::int64_t size, int ranks) {
  const std::int64_t bucket = std::min(size, std::clamp<std::int64_t>(size / 8, 1 << 16, 1 << 22));
  return ((bucket / ranks / 64) + 1) * 64;
}

}  // namespace

TreeAllReduce::TreeAllReduce(ProcessGroup& group, const ShardPlan& plan, std::int64_t size, at::Device device)
    : group_(group),
      plan_(plan),
      slice_size_(slice_size_for(size, group.size())),
      buckets_((size + bucket_size_ - 1) / bucket_size_),
      values_(at::zeros({plan.most_subtrees(), buckets_ * bucket_size_}, device)) {
  for (Transfer& transfer : transfers_)
    transfer.slices = at::zeros({plan.most_subtrees(), group.size(), slice_size_}, device);
  // NCCL takes its own memory at its first use, and after a pass LibTorch's cache may have left it none.
  if (!device.is_cpu()) finish();
}

void TreeAllReduce::begin(ShardPlan plan) {
  plan_ = std::move(plan);
  sent_ = 0;
}

void TreeAllReduce::Transfer::wait() {
  for (const Collectives::Wait& each : std::exchange(waits, {})) each();
}

// A bucket is added up once the next one is on its way, so that the backward pass seldom waits.
void TreeAllReduce::send_first(std::int64_t size) {
  for (; (sent_ + 1) * bucket_size_ <= size; ++sent_) {
    scatter(sent_);
    if (sent_ > 0) add_and_share(sent_ - 1);
  }
}

void TreeAllReduce::finish() {
  send_first(buckets_ * bucket_size_);
  add_and_share(buckets_ - 1);
  for (Transfer& transfer : transfers_) transfer.wait();
}

void TreeAllReduce::scatter(std::int64_t bucket) {
  Transfer& transfer = transfers_.at(bucket % 2);
  transfer.wait();
  for (std::int64_t subtree = 0; subtree < values_.size(0); ++subtree) {
    const auto size_from = [&](int rank) { return subtree < std::ssize(plan_.subtrees_of(rank)) ? slice_size_ : 0; };
    std::vector<std::int64_t> incoming;
    std::int64_t total = 0;
    for (int rank = 0; rank < group_.size(); ++rank) total += incoming.emplace_back(size_from(rank));
    const std::int64_t own = size_from(group_.ranks().rank);
    transfer.waits.push_back(group_.all_to_all(values(subtree).narrow(0, bucket * bucket_size_, own * group_.size()),
                                               transfer.slices[subtree].flatten().narrow(0, 0, total), incoming));
  }
}

void TreeAllReduce::add_and_share(std::int64_t bucket) {
  Transfer& transfer = transfers_.at(bucket % 2);
  transfer.wait();
  const at::Tensor sum = add_up(transfer.slices, 0, static_cast<int>(std::bit_ceil<unsigned>(plan_.shards())));
  const at::Tensor outgoing = transfer.slices[0];
  for (const at::Tensor& copy : outgoing.unbind()) {
    if (copy.const_data_ptr() != sum.const_data_ptr()) copy.copy_(sum);
  }
  transfer.waits.push_back(group_.all_to_all(outgoing.flatten(),
                                             values(0).narrow(0, bucket * bucket_size_, bucket_size_),
                                             std::vector(static_cast<std::size_t>(group_.size()), slice_size_)));
}

// The sum of `width` shards from `first` on, in the place of the leftmost subtree's slice.
at::Tensor TreeAllReduce::add_up(const at::Tensor& slices, int first, int width) const {
  const int rank = plan_.rank_of(first);
  const std::vector<Subtree>& own = plan_.subtrees_of(rank);
  const auto whole = std::ranges::find(own, Subtree{.first = first, .end = std::min(first + width, plan_.shards())});
  if (whole != own.end()) {
    const std::int64_t subtree = whole - own.begin();
    int senders_before = 0;
    for (int other = 0; other < rank; ++other) senders_before += subtree < std::ssize(plan_.subtrees_of(other)) ? 1 : 0;
    return slices[subtree][senders_before];
  }
  const int half = width / 2;
  const at::Tensor left = add_up(slices, first, half);
  return first + half < plan_.shards() ? left.add_(add_up(slices, first + half, half)) : left;
}

}  // namespace trainer
