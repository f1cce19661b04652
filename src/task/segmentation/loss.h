#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "config/labeling.h"

namespace trainer {

// For each sample, in fp32: cross-entropy plus one minus the targets' mean soft Dice.
// Ignored voxels give no gradient.
// `logits` are (sample, output, z, y, x), the finest first, and each counts half as much as the one before.
// `labels` are (sample, 1, z, y, x) at the finest resolution.
// `annotated` is (sample, target), 0 or 1. Under a sigmoid, a target with 0 gives no gradient.
at::Tensor segmentation_loss(const std::vector<at::Tensor>& logits, const at::Tensor& labels,
                             const at::Tensor& annotated, const Labeling& labeling);

}  // namespace trainer
