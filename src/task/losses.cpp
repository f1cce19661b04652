#include "task/losses.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/binary_cross_entropy_with_logits.h>

namespace trainer {

PendingLoss finished_loss(at::Tensor loss) {
  return {.finish = [loss = std::move(loss)](const at::Tensor& /*totals*/) { return std::vector{loss}; }};
}

at::Tensor masked_mean(const at::Tensor& values, const at::Tensor& mask) {
  return (values * mask).sum(-1) / mask.sum(-1).clamp_min(1);
}

at::Tensor classification_loss(const at::Tensor& logits, const at::Tensor& targets, HeadType type) {
  const at::Tensor truth = targets.clamp_min(0);
  if (type == HeadType::single_label) return -(logits.to(at::kFloat).log_softmax(1) * truth).sum(1);
  return masked_mean(at::binary_cross_entropy_with_logits(logits.to(at::kFloat), truth, {}, {}, at::Reduction::None),
                     targets.ge(0).to(at::kFloat));
}

}  // namespace trainer
