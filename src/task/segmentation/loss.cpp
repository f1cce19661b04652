#include "task/segmentation/loss.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include "image/volume.h"
#include "task/losses.h"

namespace trainer {
namespace {

at::Tensor labels_for(const at::Tensor& logits, at::Tensor labels) {
  for (int axis = 2; axis < 5; ++axis) {
    const std::int64_t stride = labels.size(axis) / logits.size(axis);
    labels = labels.slice(axis, stride / 2, std::nullopt, stride);
  }
  return labels.flatten(2);
}

ClassSums sums_at_one_resolution(const at::Tensor& logits, const at::Tensor& all_labels, const Labeling& labeling) {
  const at::Tensor labels = labels_for(logits, all_labels);
  const at::Tensor planes = logits.to(at::kFloat, false, false, at::MemoryFormat::Contiguous).contiguous();
  ClassSums sums = class_sums(planes.flatten(2), labels, labeling);
  sums.cross_entropy = labeling.with_ignored ? sums.cross_entropy / labels.ne(ignored_class).sum(2).clamp_min(1)
                                             : sums.cross_entropy / labels.size(2);
  return sums;
}

at::Tensor soft_dice(const at::Tensor& overlap, const at::Tensor& predicted_and_truth) {
  constexpr double smoothing = 1e-5;
  return ((2 * overlap) + smoothing) / (predicted_and_truth + smoothing);
}

at::Tensor loss_under_softmax(const at::Tensor& dice, const at::Tensor& cross_entropy) {
  return 1 - dice.slice(1, 1).mean(1) + cross_entropy.sum(1);
}

template <class LossAt>
at::Tensor mean_over_levels(std::int64_t count, const LossAt& loss_at) {
  at::Tensor loss = loss_at(0);
  double weight = 1;
  double total = 1;
  for (std::int64_t level = 1; level < count; ++level) {
    total += weight /= 2;
    loss = loss + (weight * loss_at(level));
  }
  return loss / total;
}

}  // namespace

SegmentationLoss::SegmentationLoss(const std::vector<at::Tensor>& logits, const at::Tensor& labels,
                                   at::Tensor annotated, const Labeling& labeling)
    : annotated_(std::move(annotated)), softmax_(labeling.activation == Activation::softmax) {
  for (const at::Tensor& level : logits) levels_.push_back(sums_at_one_resolution(level, labels, labeling));
}

at::Tensor SegmentationLoss::with_sample_dice() const {
  return mean_over_levels(std::ssize(levels_), [&](std::int64_t level) {
    const ClassSums& sums = levels_[level];
    const at::Tensor dice = soft_dice(sums.overlap, sums.predicted + sums.truth);
    return softmax_ ? loss_under_softmax(dice, sums.cross_entropy)
                    : masked_mean(1 - dice + sums.cross_entropy, annotated_);
  });
}

// Each level has Dice's numerator and denominator for each output. Under a sigmoid, `annotated` comes last.
at::Tensor SegmentationLoss::dice_statistics() const {
  std::vector<at::Tensor> rows;
  for (const ClassSums& sums : levels_) {
    rows.push_back(sums.overlap);
    rows.push_back(sums.predicted + sums.truth);
  }
  if (softmax_) return at::stack(rows, 1).flatten(1);
  rows.push_back(annotated_);
  return (at::stack(rows, 1) * annotated_.unsqueeze(1)).flatten(1);
}

at::Tensor SegmentationLoss::with_batch_dice(const at::Tensor& totals) const {
  const std::vector<at::Tensor> rows = totals.unflatten(1, {-1, levels_[0].overlap.size(1)}).unbind(1);
  return mean_over_levels(std::ssize(levels_), [&](std::int64_t level) {
    const at::Tensor dice = soft_dice(rows[2 * level], rows[(2 * level) + 1]);
    const at::Tensor& cross_entropy = levels_[level].cross_entropy;
    if (softmax_) return loss_under_softmax(dice, cross_entropy);
    return masked_mean(1 - dice, rows.back().gt(0).to(at::kFloat)) + masked_mean(cross_entropy, annotated_);
  });
}

}  // namespace trainer
