#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "config/plan.h"

// Losses are in fp32, one for each sample. Nothing is pooled over the batch, so splitting it does not change them.
namespace trainer {

// Cross-entropy plus one minus the targets' mean soft Dice. Ignored voxels give no gradient.
// `scores` are (sample, output, z, y, x), the finest first, and each counts half as much as the one before.
// `labels` are (sample, 1, z, y, x) at the finest resolution.
// `annotated` is (sample, target), 0 or 1. Under a sigmoid, a target with 0 gives no gradient.
at::Tensor segmentation_loss(const std::vector<at::Tensor>& scores, const at::Tensor& labels,
                             const at::Tensor& annotated, const Labeling& labeling);

// Cross-entropy. Both tensors are (sample, output). A negative answer is unknown, and gives no gradient.
at::Tensor classification_loss(const at::Tensor& scores, const at::Tensor& answers, HeadTarget target);

}  // namespace trainer
