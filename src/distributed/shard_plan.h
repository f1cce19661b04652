#pragma once

#include <optional>
#include <vector>

#include "config/config.h"

namespace trainer {

// The shards [first, end).
struct Subtree {
  int first = 0;
  int end = 0;

  bool operator==(const Subtree&) const = default;
};

// Which rank computes which shard of a batch. The shards' gradients are summed in one binary tree, whatever the ranks:
// ((0 + 1) + (2 + 3)) + 4. A rank gets at most three whole subtrees, so it has at most three sums to send.
class ShardPlan {
 public:
  // With a `rotation` of 1, each rank's work goes to the next rank, and so on.
  ShardPlan(const TrainConfig& train, int ranks, int rotation = 0);

  int shards() const { return shards_; }
  int ranks() const { return static_cast<int>(subtrees_.size()); }

  // A shard has the slots [first_slot(shard), first_slot(shard + 1)).
  int first_slot(int shard) const { return static_cast<int>(std::int64_t{batch_size_} * shard / shards_); }

  // Both are in ascending order, and are empty for a rank that has nothing to do.
  const std::vector<Subtree>& subtrees_of(int rank) const { return subtrees_.at(static_cast<std::size_t>(rank)); }
  std::vector<int> shards_of(int rank) const;

  int rank_of(int shard) const;
  int most_subtrees() const;  // of any rank
  int idle_ranks() const;

 private:
  int batch_size_;
  int shards_;
  std::vector<std::vector<Subtree>> subtrees_;
};

}  // namespace trainer
