#pragma once

#include <ATen/core/Tensor.h>

#include "config/plan.h"

// What several tasks' losses have in common.
namespace trainer {

// The mean along the last axis, of the values whose `mask` is 1. It is 0 if there are none.
at::Tensor masked_mean(const at::Tensor& values, const at::Tensor& mask);

// Cross-entropy for each sample, in fp32. Both tensors are (sample, output). A negative target is unknown, and gives no
// gradient.
at::Tensor classification_loss(const at::Tensor& logits, const at::Tensor& targets, HeadType type);

}  // namespace trainer
