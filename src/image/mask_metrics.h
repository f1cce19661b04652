#pragma once

#include <functional>
#include <optional>

#include "config/labeling.h"
#include "image/volume.h"

namespace trainer {

struct SurfaceOptions {
  Real3 spacing{};
  double tolerance = 0;  // of the surface Dice, in millimetres
  std::function<void()> tick = [] {};
};

// How well two masks on one grid agree: {"VALUE": {"dice", "surface_dice", "hd95"}}, the last two only with `surface`.
// Ignored voxels of the ground truth are background in both. A target is left out if it is not `annotated`, or in
// neither mask. If it is in only one, both Dice are 0 and hd95 is the scan's diagonal. One that was not predicted is
// "missed".
Json compute_mask_metrics(const VolumeView<std::uint8_t>& truth, const Mask& prediction, const Labeling& labeling,
                          const std::vector<bool>& annotated, const std::optional<SurfaceOptions>& surface);

// [ground-truth class, predicted class, voxels], for each such pair that occurs in the ground truth's foreground.
std::vector<Int3> count_confusions(const VolumeView<std::uint8_t>& truth, const Mask& prediction);

}  // namespace trainer
