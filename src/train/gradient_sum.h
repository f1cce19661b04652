#pragma once

#include <vector>

#include "device/tensors.h"
#include "distributed/process_group.h"

namespace trainer {

// All-reduces the ranks' gradients. Everything goes in one flat buffer, in a fixed order, so the sum is the same at
// each start. The buffer is allocated once: after the ranks have agreed to continue, none may run out of memory.
class GradientSum {
 public:
  // `statistics` is how many numbers a whole batch gives besides its gradients.
  GradientSum(ProcessGroup& group, const NamedTensors& parameters, const NamedTensors& weights,
              std::int64_t statistics);

  // Takes in this rank's gradients, and its part of the statistics, which starts at `first`.
  void pack(const at::Tensor& statistics, std::int64_t first);

  // Gives every parameter the sum as its gradient, and every buffer rank 0's value. Returns all statistics, and then a
  // count for each parameter of the ranks that had a gradient for it.
  at::Tensor exchange();

  // Takes the gradient from each parameter whose count is 0, so that it does not decay.
  void drop_unused(const float* counts) const;

 private:
  ProcessGroup& group_;
  std::int64_t statistics_;
  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> buffers_;
  at::Tensor flat_;
  std::vector<at::Tensor> places_;  // of the parameters, and then of the buffers
};

}  // namespace trainer
