#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace trainer {

// Cross-entropy plus one minus the foreground classes' mean soft Dice, in fp32, for each sample. Dice is not pooled
// over the batch, so a batch can be split without changing its loss.
// `scores` are (sample, class, z, y, x), the finest first, and each counts half as much as the one before.
// `labels` are (sample, 1, z, y, x) at the finest resolution.
at::Tensor segmentation_loss(const std::vector<at::Tensor>& scores, const at::Tensor& labels);

}  // namespace trainer
