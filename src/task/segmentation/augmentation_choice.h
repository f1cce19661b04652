#pragma once

#include "plan/occurrences.h"
#include "sampling/augmentation.h"
#include "task/segmentation/planning.h"

// The defaults for the `augment` keys. A long run gets nnU-Net's. In any other, augmentation slows learning down until
// the network starts to memorise its cases, so it grows with how often the run sees them.
namespace trainer {

// What they depend on. With these defaults, augmentation is at its lightest, and nothing is mirrored.
struct AugmentationBasis {
  bool is_long_run = false;
  double exposure = 0;  // how many patches of the run are expected to hold a given training voxel
  std::vector<int> symmetric_axes = {};
  std::vector<ClassOccurrences> classes = {};
};

// The values for the `augment` keys that are `auto`.
Choices plan_augmentation(const RequestedConfig& requested, const SegmentationPlan& plan,
                          const AugmentationBasis& basis);

}  // namespace trainer
