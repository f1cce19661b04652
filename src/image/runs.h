#pragma once

#include <algorithm>
#include <vector>

#include "base/box.h"

// A mask as runs of equal voxels along x, which are far fewer than its voxels.
namespace trainer {

struct VoxelRun {
  std::int64_t begin = 0;  // offsets in the volume, within one row
  std::int64_t end = 0;
  int label = 0;
  int component = 0;  // set by Components
};

// The runs within `box` whose `label_at(offset)` is not 0, in the order of their offsets.
template <class LabelAt>
std::vector<VoxelRun> find_runs(const Int3& shape, const Box& box, const LabelAt& label_at) {
  std::vector<VoxelRun> runs;
  for (auto z = box.begin[2]; z < box.end[2]; ++z) {
    for (auto y = box.begin[1]; y < box.end[1]; ++y) {
      const std::int64_t row_end = offset_of(shape, box.end[0], y, z);
      for (auto begin = offset_of(shape, box.begin[0], y, z), end = begin; begin < row_end; begin = end) {
        const int label = label_at(begin);
        while (end < row_end && label_at(end) == label) ++end;
        if (label != 0) runs.push_back({.begin = begin, .end = end, .label = label});
      }
    }
  }
  return runs;
}

// Calls `visit(one of a, one of b, voxels)` for each two runs that share voxels.
template <class Visit>
void for_each_overlap(const std::vector<VoxelRun>& a, const std::vector<VoxelRun>& b, const Visit& visit) {
  for (auto i = a.begin(), k = b.begin(); i != a.end() && k != b.end(); ++(i->end < k->end ? i : k)) {
    const std::int64_t shared = std::min(i->end, k->end) - std::max(i->begin, k->begin);
    if (shared > 0) visit(*i, *k, shared);
  }
}

}  // namespace trainer
