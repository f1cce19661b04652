#pragma once

#include <functional>
#include <optional>

#include "config/labeling.h"
#include "image/volume.h"

namespace trainer {

// For the metrics that take longer.
struct ShapeOptions {
  double tolerance = 0;  // of the surface Dice, in millimetres
  std::function<void()> tick = [] {};
};

// How well two masks on one grid agree: {"VALUE": {"dice", "lesions", "surface_dice", "hd95", "cl_dice"}}, the last
// three only with `shapes`. docs/evaluation.md defines them. Ignored voxels of the ground truth are background in both.
//
// A target is left out if it is not `annotated`, or in neither mask. If it is in only one, each Dice is 0, hd95 is the
// scan's diagonal, and it is "missed" or "spurious". One that is 20 times as long as it is wide is "thin".
Json compute_mask_metrics(const VolumeView<std::uint8_t>& truth, const Mask& prediction, const Grid& grid,
                          const Labeling& labeling, const std::vector<bool>& annotated,
                          const std::optional<ShapeOptions>& shapes);

// The key under which a target has its metrics.
std::string metrics_key(const Labeling& labeling, std::size_t target);

// Those of the targets that are not `annotated`.
std::vector<std::string> keys_not_annotated(const Labeling& labeling, const std::vector<bool>& annotated);

// [ground-truth class, predicted class, voxels], for each such pair that occurs in the ground truth's foreground.
std::vector<Int3> count_confusions(const VolumeView<std::uint8_t>& truth, const Mask& prediction);

}  // namespace trainer
