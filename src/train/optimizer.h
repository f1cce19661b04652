#pragma once

#include <cstdint>

#include "config/config.h"
#include "device/tensors.h"

namespace trainer {

// SGD with Nesterov momentum, or AdamW. Its state goes by parameter name, and is allocated at once.
class Optimizer {
 public:
  Optimizer(const OptimizerConfig& config, NamedTensors parameters);

  // The update numbered `count`, from 1, of the parameters that have a gradient. Gradients are divided by `divisor`.
  void update(std::int64_t count, double learning_rate, double divisor);

  const NamedTensors& state() const { return state_; }

 private:
  void update_group(bool decaying, std::int64_t count, double learning_rate, double divisor);

  OptimizerConfig config_;
  NamedTensors parameters_;
  NamedTensors state_;
};

}  // namespace trainer
