#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "config/plan.h"

// What several tasks' losses have in common.
namespace trainer {

// A loss that may still need sums over the global batch, as batch Dice does. The learner adds up the `statistics` of
// all micro-batches and ranks in the order of their slots, so how the batch was divided does not change the totals.
struct PendingLoss {
  at::Tensor statistics = {};  // (sample, statistic); undefined unless the task pools over the batch

  // Returns the loss and then its parts, with one fp32 value for each sample. `totals` has the shape of `statistics`,
  // and the same values in every row.
  std::function<std::vector<at::Tensor>(const at::Tensor& totals)> finish;
};

// A loss that needs nothing from other samples.
PendingLoss finished_loss(at::Tensor loss);

// The mean along the last axis, of the values whose `mask` is 1. It is 0 if there are none.
at::Tensor masked_mean(const at::Tensor& values, const at::Tensor& mask);

// Cross-entropy for each sample, in fp32. Both tensors are (sample, output). A negative target is unknown, and gives no
// gradient.
at::Tensor classification_loss(const at::Tensor& logits, const at::Tensor& targets, HeadType type,
                               const std::vector<float>& class_weights = {});

// `values`, whose last dimension is the outputs, times a weight for each. Without weights they stay as they are.
at::Tensor weighted(const at::Tensor& values, const std::vector<float>& class_weights);

}  // namespace trainer
