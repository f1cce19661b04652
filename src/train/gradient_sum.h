#pragma once

#include <memory>
#include <vector>

#include "device/tensors.h"
#include "distributed/process_group.h"
#include "distributed/shard_plan.h"

namespace trainer {

// Sums a step's gradients over its shards and ranks. Its buffers are allocated once: after the ranks have agreed to
// continue, none may run out of memory. An attempt makes these calls in their order.
class GradientSum {
 public:
  virtual ~GradientSum() = default;

  virtual void begin(const ShardPlan& plan) = 0;

  // For each of this rank's shards, in ascending order. The first call is optional, and comes before the shard's last
  // backward pass, so that each gradient can be taken as soon as it is complete.
  virtual void take_as_they_come(int shard) = 0;
  virtual void take_rest(int shard) = 0;

  // `losses` are those of the whole batch, with zeros for other ranks' samples.
  virtual void pack(const at::Tensor& losses) = 0;

  // Every rank calls it, even one that has failed since begin(), because the others may have started a collective.
  virtual void flush() = 0;

  // Gives every parameter the sum as its gradient, and every buffer the value that the rank of shard 0 has. Returns
  // all losses. With several ranks, a count follows for each parameter, which is 0 if no rank had a gradient for it.
  virtual at::Tensor exchange() = 0;

  // Frees what an attempt has left.
  virtual void discard() = 0;
};

struct GradientSumSources {
  ProcessGroup& group;
  std::vector<at::Tensor> parameters;
  std::vector<at::Tensor> buffers;
  std::int64_t losses;  // how many pack() gets
};

// In the tree of the shards, so the sum has the same bits on any number of ranks.
std::unique_ptr<GradientSum> make_tree_sum(GradientSumSources sources, const ShardPlan& plan);

// For `train.shards: ranks`: one all-reduce of the back end's, whose order depends on the ranks.
std::unique_ptr<GradientSum> make_all_reduce_sum(GradientSumSources sources);

// The fused optimisers are fastest on aligned memory.
inline std::int64_t aligned_count(std::int64_t count) { return (count + 63) / 64 * 64; }

}  // namespace trainer
