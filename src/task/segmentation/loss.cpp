#include "task/segmentation/loss.h"

#include <ATen/TensorOperators.h>

#include "image/volume.h"
#include "task/losses.h"
#include "task/segmentation/class_sums.h"

namespace trainer {
namespace {

at::Tensor labels_for(const at::Tensor& logits, at::Tensor labels) {
  for (int axis = 2; axis < 5; ++axis) {
    const std::int64_t stride = labels.size(axis) / logits.size(axis);
    labels = labels.slice(axis, stride / 2, std::nullopt, stride);
  }
  return labels.flatten(2);
}

at::Tensor loss_at_one_resolution(const at::Tensor& logits, const at::Tensor& all_labels, const at::Tensor& annotated,
                                  const Labeling& labeling) {
  constexpr double smoothing = 1e-5;
  const at::Tensor labels = labels_for(logits, all_labels);
  const at::Tensor planes = logits.to(at::kFloat, false, false, at::MemoryFormat::Contiguous).contiguous();
  const ClassSums sums = class_sums(planes.flatten(2), labels, labeling);
  const at::Tensor dice = ((2 * sums.overlap) + smoothing) / (sums.predicted + sums.truth + smoothing);
  const at::Tensor cross_entropy = labeling.with_ignored
                                       ? sums.cross_entropy / labels.ne(ignored_class).sum(2).clamp_min(1)
                                       : sums.cross_entropy / labels.size(2);
  if (labeling.activation == Activation::softmax) return 1 - dice.slice(1, 1).mean(1) + cross_entropy.sum(1);
  return masked_mean(1 - dice + cross_entropy, annotated);
}

}  // namespace

at::Tensor segmentation_loss(const std::vector<at::Tensor>& logits, const at::Tensor& labels,
                             const at::Tensor& annotated, const Labeling& labeling) {
  const auto loss_at = [&](std::size_t level) {
    return loss_at_one_resolution(logits[level], labels, annotated, labeling);
  };
  at::Tensor loss = loss_at(0);
  double weight = 1;
  double total = 1;
  for (std::size_t level = 1; level < logits.size(); ++level) {
    total += weight /= 2;
    loss = loss + (weight * loss_at(level));
  }
  return loss / total;
}

}  // namespace trainer
