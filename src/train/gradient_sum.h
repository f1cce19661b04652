#pragma once

#include <vector>

#include "device/tensors.h"
#include "team/team.h"

namespace trainer {

// Adds up the ranks' gradients. Everything goes in one flat buffer, in a fixed order, so the sum is the same at each
// start. The buffer is allocated once: after the ranks have agreed to go on, none may run out of memory.
class GradientSum {
 public:
  // `figures` is how many numbers a whole batch gives besides its gradients.
  GradientSum(Team& team, const NamedTensors& parameters, const NamedTensors& weights, std::int64_t figures);

  // Takes in this rank's gradients, and its part of the figures, which starts at `first`.
  void pack(const at::Tensor& figures, std::int64_t first);

  // Gives every parameter the sum as its gradient, and every buffer rank 0's value. Returns all figures, and then a
  // count for each parameter of the ranks that had a gradient for it.
  at::Tensor exchange();

  // Takes the gradient from each parameter whose count is 0, so that it does not decay.
  void drop_unused(const float* counts) const;

 private:
  Team& team_;
  std::int64_t figures_;
  std::vector<at::Tensor> parameters_;
  std::vector<at::Tensor> buffers_;
  at::Tensor flat_;
  std::vector<at::Tensor> places_;  // of the parameters, and then of the buffers
};

}  // namespace trainer
