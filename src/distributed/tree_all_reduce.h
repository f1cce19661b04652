#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "distributed/process_group.h"
#include "distributed/shard_plan.h"

namespace trainer {

// An all-reduce whose order is that of a ShardPlan's tree. The values go in buckets. Each rank receives one slice of a
// bucket from every subtree, adds those up, and sends its slice of the sum to all.
//
// It allocates nothing after its construction, so a rank that has run out of memory can still take part.
class TreeAllReduce {
 public:
  // For `size` fp32 values from each subtree.
  TreeAllReduce(ProcessGroup& group, const ShardPlan& plan, std::int64_t size, at::Device device);

  void begin(ShardPlan plan);

  // Where the values of this rank's subtree with that index go. After finish(), those of index 0 are the sum.
  at::Tensor values(std::int64_t subtree) const { return values_[subtree]; }

  // Starts to exchange the buckets that lie within the first `size` values.
  void send_first(std::int64_t size);

  // Exchanges the rest, whatever it holds. On a GPU, the work is only queued.
  void finish();

 private:
  struct Transfer {
    at::Tensor slices;  // (subtree, rank, value)
    std::vector<Collectives::Wait> waits = {};

    void wait();
  };

  void scatter(std::int64_t bucket);
  void add_and_share(std::int64_t bucket);
  at::Tensor add_up(const at::Tensor& slices, int first, int width) const;

  ProcessGroup& group_;
  ShardPlan plan_;
  const std::int64_t slice_size_;
  const std::int64_t bucket_size_ = slice_size_ * group_.size();
  const std::int64_t buckets_;
  const at::Tensor values_;
  std::array<Transfer, 2> transfers_;  // for the even and the odd buckets
  std::int64_t sent_ = 0;              // buckets
};

}  // namespace trainer
