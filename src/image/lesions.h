#pragma once

#include "image/class_set.h"
#include "image/components.h"

namespace trainer {

struct LesionMatch {
  int found = 0;
  double dice_sum = 0;  // over the found lesions, each against all that was predicted for it
  std::vector<Component> missed;
  std::vector<Component> false_positives;
};

// A ground truth and its prediction, with their classes as labels. Ignored voxels are background in both.
struct MaskRuns {
  MaskRuns(const VolumeView<std::uint8_t>& true_mask, const Mask& predicted_mask);

  Int3 shape;
  std::vector<VoxelRun> truth;
  std::vector<VoxelRun> prediction;
};

// Matches lesions as the BraTS 2023 challenge does for metastases. True components are one lesion if they touch once
// they are dilated by a voxel. A predicted component belongs to each dilated lesion that it overlaps, and is false if
// it overlaps none. A true lesion of at most two voxels and 2 mm³ is neither found nor missed.
LesionMatch match_lesions(const MaskRuns& masks, const ClassSet& classes, double voxel_volume);

}  // namespace trainer
