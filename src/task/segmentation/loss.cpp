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

at::Tensor times(double factor, const at::Tensor& values) { return factor == 1 ? values : factor * values; }

// The mean of the highest losses, as (sample, output), or under a softmax as (sample, 1).
at::Tensor top_k_mean(at::Tensor losses, bool softmax, const SegmentationLossOptions& options) {
  losses = weighted(losses.transpose(1, 2), options.class_weights).transpose(1, 2);
  if (softmax) losses = losses.sum(1, /*keepdim=*/true);
  const auto count =
      std::max<std::int64_t>(static_cast<std::int64_t>(options.top_k * static_cast<double>(losses.size(2))), 1);
  return std::get<0>(losses.topk(count, 2, /*largest=*/true, /*sorted=*/false)).mean(2);
}

ClassSums sums_at_one_resolution(const at::Tensor& logits, const at::Tensor& all_labels, const Labeling& labeling,
                                 const SegmentationLossOptions& options) {
  const at::Tensor labels = labels_for(logits, all_labels);
  const at::Tensor planes = logits.to(at::kFloat, false, false, at::MemoryFormat::Contiguous).contiguous().flatten(2);
  const bool softmax = labeling.activation == Activation::softmax;
  ClassSums sums = class_sums(planes, labels, labeling);
  at::Tensor& loss = sums.cross_entropy;
  if (options.top_k < 1) {
    loss = top_k_mean(voxel_losses(planes, labels, labeling, options.focal_gamma), softmax, options);
  } else {
    if (options.focal_gamma != 0) loss = voxel_losses(planes, labels, labeling, options.focal_gamma).sum(2);
    loss = weighted(loss, options.class_weights);
    if (softmax && !options.class_weights.empty()) {  // as in PyTorch, it is divided by the voxels' weights
      loss = loss / weighted(sums.truth.detach(), options.class_weights).sum(1, /*keepdim=*/true).clamp_min(1e-6);
    } else {
      loss = labeling.with_ignored ? loss / labels.ne(ignored_class).sum(2).clamp_min(1) : loss / labels.size(2);
    }
  }
  loss = times(options.cross_entropy_weight, loss);
  return sums;
}

at::Tensor soft_dice(const at::Tensor& overlap, const at::Tensor& predicted_and_truth) {
  constexpr double smoothing = 1e-5;
  return ((2 * overlap) + smoothing) / (predicted_and_truth + smoothing);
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
                                   at::Tensor annotated, const Labeling& labeling, SegmentationLossOptions options)
    : annotated_(std::move(annotated)),
      softmax_(labeling.activation == Activation::softmax),
      options_(std::move(options)) {
  for (const at::Tensor& level : logits) levels_.push_back(sums_at_one_resolution(level, labels, labeling, options_));
}

// Tversky's index is Dice with other weights for false positives and false negatives.
at::Tensor SegmentationLoss::dice_denominator(const ClassSums& sums) const {
  const double alpha = options_.tversky_alpha;
  const double beta = options_.tversky_beta;
  if (alpha == 0.5 && beta == 0.5) return sums.predicted + sums.truth;
  return 2 * ((alpha * sums.predicted) + (beta * sums.truth) + ((1 - alpha - beta) * sums.overlap));
}

at::Tensor SegmentationLoss::dice_term(const at::Tensor& dice) const {
  return times(options_.dice_weight, weighted(1 - dice, options_.class_weights));
}

// A run without class weights keeps its own order of operations, and so its rounding.
at::Tensor SegmentationLoss::under_softmax(const at::Tensor& dice, const at::Tensor& cross_entropy) const {
  if (!options_.class_weights.empty()) return dice_term(dice).slice(1, 1).mean(1) + cross_entropy.sum(1);
  return times(options_.dice_weight, 1 - dice.slice(1, 1).mean(1)) + cross_entropy.sum(1);
}

at::Tensor SegmentationLoss::with_sample_dice() const {
  return mean_over_levels(std::ssize(levels_), [&](std::int64_t level) {
    const ClassSums& sums = levels_[level];
    const at::Tensor dice = soft_dice(sums.overlap, dice_denominator(sums));
    return softmax_ ? under_softmax(dice, sums.cross_entropy)
                    : masked_mean(dice_term(dice) + sums.cross_entropy, annotated_);
  });
}

// Each level has Dice's numerator and denominator for each output. Under a sigmoid, `annotated` comes last.
at::Tensor SegmentationLoss::dice_statistics() const {
  std::vector<at::Tensor> rows;
  for (const ClassSums& sums : levels_) {
    rows.push_back(sums.overlap);
    rows.push_back(dice_denominator(sums));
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
    if (softmax_) return under_softmax(dice, cross_entropy);
    return masked_mean(dice_term(dice), rows.back().gt(0).to(at::kFloat)) + masked_mean(cross_entropy, annotated_);
  });
}

}  // namespace trainer
