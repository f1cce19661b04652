#include "distributed/shard_plan.h"

#include <algorithm>
#include <bit>

namespace trainer {

// A rank's count of shards is a sum of powers of two. Handing out the largest of those first keeps each one aligned,
// which makes it a subtree.
ShardPlan::ShardPlan(const TrainConfig& train, int ranks, int rotation)
    : batch_size_(train.batch_size), shards_(train.shards.value_or(ranks)), subtrees_(static_cast<std::size_t>(ranks)) {
  constexpr int most_for_a_rank = 3;
  std::vector<unsigned> counts;
  for (int rank = 0; rank < ranks; ++rank) {
    auto count = static_cast<unsigned>((shards_ + ranks - 1 - rank) / ranks);
    while (std::popcount(count) > (ranks == 1 ? 1 : most_for_a_rank)) ++count;
    counts.push_back(count);
  }
  int next = 0;
  for (unsigned size = std::bit_floor(counts[0]); size > 0; size /= 2) {
    for (int rank = 0; rank < ranks && next < shards_; ++rank) {
      if ((counts[rank] & size) == 0) continue;
      const int end = std::min(next + static_cast<int>(size), shards_);
      subtrees_[(rank + rotation) % ranks].push_back({.first = std::exchange(next, end), .end = end});
    }
  }
}

std::vector<int> ShardPlan::shards_of(int rank) const {
  std::vector<int> shards;
  for (const auto [first, end] : subtrees_of(rank)) {
    for (int shard = first; shard < end; ++shard) shards.push_back(shard);
  }
  return shards;
}

int ShardPlan::rank_of(int shard) const {
  const auto has_it = [&](const Subtree& subtree) { return shard >= subtree.first && shard < subtree.end; };
  int rank = 0;
  while (std::ranges::none_of(subtrees_of(rank), has_it)) ++rank;
  return rank;
}

int ShardPlan::most_subtrees() const {
  return static_cast<int>(std::ranges::max(subtrees_, {}, &std::vector<Subtree>::size).size());
}

int ShardPlan::idle_ranks() const {
  return static_cast<int>(std::ranges::count_if(subtrees_, &std::vector<Subtree>::empty));
}

}  // namespace trainer
