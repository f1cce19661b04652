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
  SegmentationLoss(const std::vector<at::Tensor>& logits, const at::Tensor& labels, at::Tensor annotated,
                   const Labeling& labeling, SegmentationLossOptions options = {});

  // For each sample, in fp32, with its own Dice.
  at::Tensor with_sample_dice() const;

  // The same with the Dice of the whole batch, from the totals of dice_statistics() as PendingLoss describes them.
  at::Tensor with_batch_dice(const at::Tensor& totals) const;
  at::Tensor dice_statistics() const;

 private:
  at::Tensor dice_denominator(const ClassSums& sums) const;
  at::Tensor under_softmax(const at::Tensor& dice, const at::Tensor& cross_entropy) const;
  at::Tensor dice_term(const at::Tensor& dice) const;

  std::vector<ClassSums> levels_;  // with the cross-entropy as a weighted mean over the voxels
  at::Tensor annotated_;
  bool softmax_;
  SegmentationLossOptions options_;
};

}  // namespace trainer
