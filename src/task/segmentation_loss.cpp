#include "task/segmentation_loss.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

namespace trainer {
namespace {

at::Tensor dice_and_cross_entropy(const at::Tensor& scores, at::Tensor labels) {
  for (int axis = 2; axis < 5; ++axis) {
    const std::int64_t stride = labels.size(axis) / scores.size(axis);
    labels = labels.slice(axis, stride / 2, std::nullopt, stride);
  }
  // (sample, class, voxel). Products and sums are deterministic on CUDA, which gathering and scattering are not.
  const at::Tensor truth =
      labels.flatten(2).eq(at::arange(scores.size(1), labels.device()).to(at::kByte).view({1, -1, 1})).to(at::kFloat);
  const at::Tensor log_probability =
      scores.to(at::kFloat, false, false, at::MemoryFormat::Contiguous).flatten(2).log_softmax(1);
  const at::Tensor cross_entropy = -(log_probability * truth).mean(2).sum(1);

  constexpr double smoothing = 1e-5;
  const at::Tensor probability = log_probability.exp();
  const at::Tensor dice =
      ((2 * (probability * truth).sum(2)) + smoothing) / (probability.sum(2) + truth.sum(2) + smoothing);
  return cross_entropy + 1 - dice.slice(1, 1).mean(1);
}

}  // namespace

at::Tensor segmentation_loss(const std::vector<at::Tensor>& scores, const at::Tensor& labels) {
  at::Tensor loss = dice_and_cross_entropy(scores[0], labels);
  double weight = 1;
  double total = 1;
  for (std::size_t level = 1; level < scores.size(); ++level) {
    total += weight /= 2;
    loss = loss + (weight * dice_and_cross_entropy(scores[level], labels));
  }
  return loss / total;
}

}  // namespace trainer
