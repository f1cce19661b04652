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

// Matches lesions as the BraTS 2023 challenge does for metastases. True components are one lesion if they touch once
// they are dilated by a voxel. A predicted component belongs to each dilated lesion that it overlaps, and is false if
// it overlaps none. A true lesion of at most two voxels and 2 mm³ is neither found nor missed.
//
// `box` holds all voxels of `classes` in both masks. Ignored voxels of the ground truth are background in both.
LesionMatch match_lesions(const VolumeView<std::uint8_t>& truth, const Mask& prediction, const ClassSet& classes,
                          const Box& box, double voxel_volume);

}  // namespace trainer
