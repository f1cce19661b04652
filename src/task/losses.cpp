#include "task/losses.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>
#include <ATen/ops/cat.h>

#include "image/volume.h"

// Inside, tensors are (sample, output, voxel). Only products and sums are used: they are deterministic on CUDA, which
// gathering and scattering are not.
namespace trainer {
namespace {

at::Tensor labels_for(const at::Tensor& scores, at::Tensor labels) {
  for (int axis = 2; axis < 5; ++axis) {
    const std::int64_t stride = labels.size(axis) / scores.size(axis);
    labels = labels.slice(axis, stride / 2, std::nullopt, stride);
  }
  return labels.flatten(2);
}

// The mean along the last axis, of the values whose `mask` is 1. It is 0 if there are none.
at::Tensor masked_mean(const at::Tensor& values, const at::Tensor& mask) {
  return (values * mask).sum(-1) / mask.sum(-1).clamp_min(1);
}

// Which voxels count. Without an ignore label they all do, and no work is spent on it.
class Counted {
 public:
  Counted(const at::Tensor& labels, const Labeling& labeling)
      : mask_(labeling.with_ignored ? labels.ne(ignored_class).to(at::kFloat) : at::Tensor()) {}

  at::Tensor only(const at::Tensor& values) const { return mask_.defined() ? values * mask_ : values; }
  at::Tensor mean(const at::Tensor& values) const {
    return mask_.defined() ? masked_mean(values, mask_) : values.mean(2);
  }

 private:
  at::Tensor mask_;
};

at::Tensor soft_dice(const at::Tensor& probability, const at::Tensor& truth) {
  constexpr double smoothing = 1e-5;
  return ((2 * (probability * truth).sum(2)) + smoothing) / (probability.sum(2) + truth.sum(2) + smoothing);
}

at::Tensor logistic_loss(const at::Tensor& scores, const at::Tensor& truth) {
  return at::binary_cross_entropy_with_logits(scores, truth, {}, {}, at::Reduction::None);
}

at::Tensor softmax_loss(const at::Tensor& scores, const at::Tensor& labels, const Counted& counted) {
  const at::Tensor truth =
      labels.eq(at::arange(scores.size(1), labels.device()).to(at::kByte).view({1, -1, 1})).to(at::kFloat);
  const at::Tensor log_probability = scores.log_softmax(1);
  const at::Tensor dice = soft_dice(counted.only(log_probability.exp()), truth);
  return 1 - dice.slice(1, 1).mean(1) - counted.mean(log_probability * truth).sum(1);
}

at::Tensor sigmoid_loss(const at::Tensor& scores, const at::Tensor& labels, const Counted& counted,
                        const at::Tensor& annotated, const std::vector<Target>& targets) {
  std::vector<at::Tensor> masks;
  for (const Target& target : targets) {
    at::Tensor& mask = masks.emplace_back(labels.eq(target.classes[0]));
    for (std::size_t i = 1; i < target.classes.size(); ++i) mask.logical_or_(labels.eq(target.classes[i]));
  }
  const at::Tensor truth = at::cat(masks, 1).to(at::kFloat);
  const at::Tensor dice = soft_dice(counted.only(scores.sigmoid()), truth);
  return masked_mean(1 - dice + counted.mean(logistic_loss(scores, truth)), annotated);
}

}  // namespace

at::Tensor segmentation_loss(const std::vector<at::Tensor>& scores, const at::Tensor& labels,
                             const at::Tensor& annotated, const Labeling& labeling) {
  const auto loss_at = [&](std::size_t level) {
    const at::Tensor flat = scores[level].to(at::kFloat, false, false, at::MemoryFormat::Contiguous).flatten(2);
    const at::Tensor truth = labels_for(scores[level], labels);
    const Counted counted(truth, labeling);
    return labeling.activation == Activation::softmax ? softmax_loss(flat, truth, counted)
                                                      : sigmoid_loss(flat, truth, counted, annotated, labeling.targets);
  };
  at::Tensor loss = loss_at(0);
  double weight = 1;
  double total = 1;
  for (std::size_t level = 1; level < scores.size(); ++level) {
    total += weight /= 2;
    loss = loss + (weight * loss_at(level));
  }
  return loss / total;
}

at::Tensor classification_loss(const at::Tensor& scores, const at::Tensor& answers, HeadTarget target) {
  const at::Tensor truth = answers.clamp_min(0);
  if (target == HeadTarget::whole_case) return -(scores.to(at::kFloat).log_softmax(1) * truth).sum(1);
  return masked_mean(logistic_loss(scores.to(at::kFloat), truth), answers.ge(0).to(at::kFloat));
}

}  // namespace trainer
