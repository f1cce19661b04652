#include "task/losses.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>

#include "device/tensors.h"

namespace trainer {

PendingLoss finished_loss(at::Tensor loss) {
  return {.finish = [loss = std::move(loss)](const at::Tensor& /*totals*/) { return std::vector{loss}; }};
}

at::Tensor masked_mean(const at::Tensor& values, const at::Tensor& mask) {
  return (values * mask).sum(-1) / mask.sum(-1).clamp_min(1);
}

at::Tensor weighted(const at::Tensor& values, const std::vector<float>& class_weights) {
  if (class_weights.empty()) return values;
  return values * upload(borrow(class_weights.data(), {std::ssize(class_weights)}, at::kFloat), values.device());
}

at::Tensor classification_loss(const at::Tensor& logits, const at::Tensor& targets, HeadType type,
                               const std::vector<float>& class_weights) {
  const at::Tensor truth = targets.clamp_min(0);
  if (type == HeadType::single_label)
    return -(logits.to(at::kFloat).log_softmax(1) * weighted(truth, class_weights)).sum(1);
  return masked_mean(
      weighted(at::binary_cross_entropy_with_logits(logits.to(at::kFloat), truth, {}, {}, at::Reduction::None),
               class_weights),
      targets.ge(0).to(at::kFloat));
}

}  // namespace trainer
