#pragma once

#include <map>

#include "image/runs.h"
#include "image/volume.h"

// Connected components, in which voxels of one label that share a corner are connected.
namespace trainer {

struct Component {
  int label = 0;
  std::int64_t voxels = 0;
  Box box;
};

struct Components {
  Components(std::vector<VoxelRun> all_runs, const Int3& shape);

  // Of each value but 0.
  template <class T>
  explicit Components(const Volume<T>& labels)
      : Components(find_runs(labels.shape, Box::whole(labels.shape),
                             [&](std::int64_t offset) -> int { return labels.voxels[offset]; }),
                   labels.shape) {}

  std::vector<VoxelRun> runs;
  std::vector<Component> all;  // in the order of their first voxels
};

// For each value but 0, the number of voxels in its smallest component.
std::map<int, std::int64_t> smallest_components(const Labels& labels);

}  // namespace trainer
