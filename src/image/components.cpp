#include "image/components.h"

#include <algorithm>
#include <numeric>

namespace trainer {
namespace {

// Union-find, in which a set's root is its first member.
class DisjointSets {
 public:
  explicit DisjointSets(std::size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  std::size_t root_of(std::size_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  void join(std::size_t one, std::size_t other) {
    const auto [first, second] = std::minmax({root_of(one), root_of(other)});
    parents_[second] = first;
  }

 private:
  std::vector<std::size_t> parents_;
};

// Joins each run with those that it touches in the row that lies `dy` and `dz` before its own.
void join_rows(const std::vector<VoxelRun>& runs, const Int3& shape, int dy, int dz, DisjointSets& sets) {
  for (std::size_t i = 0, first = 0; i < runs.size(); ++i) {
    const auto [x, y, z] = place_of(shape, runs[i].begin);
    if (y < dy || y - dy >= shape[1] || z < dz) continue;
    const std::int64_t row = offset_of(shape, 0, y - dy, z - dz);
    const std::int64_t end = row + std::min(x + runs[i].end - runs[i].begin + 1, shape[0]);
    while (runs[first].end <= row + std::max<std::int64_t>(x - 1, 0)) ++first;
    for (std::size_t k = first; runs[k].begin < end; ++k) {
      if (runs[k].label == runs[i].label) sets.join(i, k);
    }
  }
}

}  // namespace

Components::Components(std::vector<VoxelRun> all_runs, const Int3& shape) : runs(std::move(all_runs)) {
  DisjointSets sets(runs.size());
  for (const auto& [dy, dz] : {std::pair(1, 0), {1, 1}, {0, 1}, {-1, 1}}) join_rows(runs, shape, dy, dz, sets);
  for (std::size_t i = 0; i < runs.size(); ++i) {
    VoxelRun& run = runs[i];
    const std::size_t root = sets.root_of(i);
    run.component = root == i ? static_cast<int>(all.size()) : runs[root].component;
    if (root == i) all.push_back({.label = run.label, .voxels = 0, .box = {}});
    Component& component = all[run.component];
    const auto [x, y, z] = place_of(shape, run.begin);
    component.voxels += run.end - run.begin;
    component.box = component.box.joined({.begin = {x, y, z}, .end = {x + run.end - run.begin, y + 1, z + 1}});
  }
}

std::map<int, std::int64_t> smallest_components(const Labels& labels) {
  std::map<int, std::int64_t> smallest;
  for (const Component& component : Components(labels).all) {
    std::int64_t& least = smallest.try_emplace(component.label, INT64_MAX).first->second;
    least = std::min(least, component.voxels);
  }
  return smallest;
}

}  // namespace trainer
