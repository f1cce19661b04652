#include "task/segmentation/loss.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/rsub.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "device/tensors.h"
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

// The highest losses' mean, or the focal loss's sum, as (sample, output).
at::Tensor loss_by_voxel(const at::Tensor& planes, const at::Tensor& labels, const Labeling& labeling,
                         const SegmentationLossOptions& options) {
  const at::Tensor losses = voxel_losses(planes, labels, labeling, options.focal_gamma);
  return options.top_k < 1 ? top_k_mean(losses, labeling.activation == Activation::softmax, options) : losses.sum(2);
}

// The voxels that are not ignored, in a form that divides (sample, level, output).
at::Tensor counted_voxels(const std::vector<at::Tensor>& labels, bool with_ignored) {
  if (with_ignored) {
    std::vector<at::Tensor> counts;
    for (const at::Tensor& level : labels) counts.push_back(level.ne(ignored_class).sum(2));
    return at::stack(counts, 1).clamp_min(1);
  }
  std::vector<float> counts;
  for (const at::Tensor& level : labels) counts.push_back(static_cast<float>(level.size(2)));
  return upload(borrow(counts.data(), {std::ssize(counts), 1}, at::kFloat), labels[0].device());
}

// One minus the soft Dice.
at::Tensor dice_loss(const at::Tensor& overlap, const at::Tensor& predicted_and_truth) {
  constexpr double smoothing = 1e-5;
  return at::rsub((overlap + (smoothing / 2)) / (predicted_and_truth + smoothing), 1, /*alpha=*/2);
}

at::Tensor mean_over_levels(const at::Tensor& losses) {
  const int levels = static_cast<int>(losses.size(1));
  std::vector<float> weights;
  for (int level = 0; level < levels; ++level)
    weights.push_back(std::ldexp(1.0F, -level) / (2 - std::ldexp(2.0F, -levels)));
  return weighted(losses, weights).sum(1);
}

}  // namespace

SegmentationLoss::SegmentationLoss(const std::vector<at::Tensor>& logits, const at::Tensor& labels,
                                   const at::Tensor& annotated, const Labeling& labeling,
                                   SegmentationLossOptions options)
    : annotated_(annotated.defined() ? annotated.unsqueeze(1) : annotated),
      softmax_(labeling.activation == Activation::softmax),
      options_(std::move(options)) {
  const bool is_by_voxel = options_.top_k < 1 || options_.focal_gamma != 0;
  std::vector<at::Tensor> level_labels;
  std::vector<at::Tensor> sums;
  std::vector<at::Tensor> by_voxel;
  for (const at::Tensor& level : logits) {
    const at::Tensor& own_labels = level_labels.emplace_back(labels_for(level, labels));
    // Where both terms need the planes, they share them, so that their gradients are added in fp32.
    const at::Tensor values = is_by_voxel ? as_planes(level) : level;
    sums.push_back(class_sums(values, own_labels, labeling));
    if (is_by_voxel) by_voxel.push_back(loss_by_voxel(values, own_labels, labeling, options_));
  }
  // The levels stay apart in memory, so that each one's gradient is dense.
  sums_ = ClassSums::unstack(at::stack(sums));
  for (at::Tensor* each : {&sums_.overlap, &sums_.predicted, &sums_.truth, &sums_.cross_entropy})
    *each = each->transpose(0, 1);
  at::Tensor& loss = sums_.cross_entropy;
  if (is_by_voxel) loss = at::stack(by_voxel, 1);
  if (options_.top_k == 1) {
    const std::vector<float>& weights = options_.class_weights;
    // As in PyTorch, a weighted cross-entropy is divided by the voxels' weights.
    loss =
        weighted(loss, weights) /
        (softmax_ && !weights.empty() ? weighted(sums_.truth.detach(), weights).sum(2, /*keepdim=*/true).clamp_min(1e-6)
                                      : counted_voxels(level_labels, labeling.with_ignored));
  }
  loss = times(options_.cross_entropy_weight, loss);
}

// Tversky's index is Dice with other weights for false positives and false negatives.
at::Tensor SegmentationLoss::dice_denominator() const {
  const double alpha = options_.tversky_alpha;
  const double beta = options_.tversky_beta;
  if (alpha == 0.5 && beta == 0.5) return sums_.predicted + sums_.truth;
  return 2 * ((alpha * sums_.predicted) + (beta * sums_.truth) + ((1 - alpha - beta) * sums_.overlap));
}

at::Tensor SegmentationLoss::dice_term(const at::Tensor& losses) const {
  return times(options_.dice_weight, weighted(losses, options_.class_weights));
}

at::Tensor SegmentationLoss::under_softmax(const at::Tensor& dice_losses) const {
  std::vector<float> weights = options_.class_weights;
  weights.resize(dice_losses.size(2), 1);
  weights[0] = 0;  // the background is not in the mean
  for (float& weight : weights)
    weight *= static_cast<float>(options_.dice_weight / static_cast<double>(weights.size() - 1));
  return weighted(dice_losses, weights).sum(2) + sums_.cross_entropy.sum(2);
}

at::Tensor SegmentationLoss::with_sample_dice() const {
  const at::Tensor dice = dice_loss(sums_.overlap, dice_denominator());
  return mean_over_levels(softmax_ ? under_softmax(dice)
                                   : masked_mean(dice_term(dice) + sums_.cross_entropy, annotated_));
}

// Each level has Dice's numerator and denominator for each output. Under a sigmoid, `annotated` comes last.
at::Tensor SegmentationLoss::dice_statistics() const {
  const at::Tensor rows = at::stack({sums_.overlap, dice_denominator()}, 2).flatten(1, 2);
  return (softmax_ ? rows : at::cat({rows, annotated_}, 1) * annotated_).flatten(1);
}

at::Tensor SegmentationLoss::with_batch_dice(const at::Tensor& totals) const {
  const at::Tensor rows = totals.unflatten(1, {-1, sums_.overlap.size(2)});
  const std::int64_t levels = sums_.overlap.size(1);
  const std::vector<at::Tensor> terms = (softmax_ ? rows : rows.slice(1, 0, -1)).unflatten(1, {levels, 2}).unbind(2);
  const at::Tensor dice = dice_loss(terms[0], terms[1]);
  if (softmax_) return mean_over_levels(under_softmax(dice));
  const at::Tensor in_batch = rows.slice(1, -1).gt(0).to(at::kFloat);
  return mean_over_levels(masked_mean(dice_term(dice), in_batch) + masked_mean(sums_.cross_entropy, annotated_));
}

}  // namespace trainer
