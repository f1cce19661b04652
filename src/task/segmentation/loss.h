#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "config/labeling.h"
#include "task/loss_keys.h"
#include "task/segmentation/class_sums.h"

namespace trainer {

// Cross-entropy plus one minus the targets' mean soft Dice, or the variants of both that the options ask for. Ignored
// voxels give no gradient.
class SegmentationLoss {
 public:
  // `logits` are (sample, output, z, y, x), the finest first, and each counts half as much as the one before.
  // `labels` are (sample, 1, z, y, x) at the finest resolution.
  // `annotated` is (sample, target), 0 or 1. Under a sigmoid, a target with 0 gives no gradient.
  SegmentationLoss(const std::vector<at::Tensor>& logits, const at::Tensor& labels, const at::Tensor& annotated,
                   const Labeling& labeling, SegmentationLossOptions options = {});

  // For each sample, in fp32, with its own Dice.
  at::Tensor with_sample_dice() const;

  // The same with the Dice of the whole batch, from the totals of dice_statistics() as PendingLoss describes them.
  at::Tensor with_batch_dice(const at::Tensor& totals) const;
  at::Tensor dice_statistics() const;

 private:
  at::Tensor dice_denominator() const;
  at::Tensor under_softmax(const at::Tensor& dice_losses) const;
  at::Tensor dice_term(const at::Tensor& losses) const;

  // As (sample, level, output), so that one operator serves all levels. The cross-entropy is a weighted mean over the
  // voxels.
  ClassSums sums_;
  at::Tensor annotated_;  // (sample, 1, target)
  bool softmax_;
  SegmentationLossOptions options_;
};

}  // namespace trainer
