#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/safetensors.h"
#include "distributed/process_group.h"
#include "inference/predictor.h"
#include "task/training_task.h"

namespace trainer {

// Of the whole batch, and the same on every rank.
struct StepStatistics {
  std::vector<std::vector<float>> losses;  // the loss and then its parts, each with a value for each sample
  double gradient_norm = 0;
  double loss_scale = 1;
};

// The network, the optimiser and the loss scaler: all that a step changes. This header includes no LibTorch.
//
// A step is forward_backward(), sum_gradients(), and then either update() or discard(). Until update(), discard() puts
// everything back, also after an exception.
class Learner {
 public:
  // Keeps the references. Call initialize() or restore() next.
  Learner(std::shared_ptr<Network> network, const TrainingTask& task, const Config& config,
          ProcessGroup& group = ProcessGroup::alone());
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;
  ~Learner();

  // Step 0, with the seed's weights.
  void initialize();
  void restore(const TensorSet& state);

  // What the next step's loss should be multiplied by. It is 1 except in fp16.
  double loss_scale() const;

  // Accumulates the gradients of this rank's samples, `micro_batch` at a time, and calls `between` before each
  // micro-batch. If one rank runs out of memory or meets an anomaly, all throw.
  void forward_backward(std::span<const Sample> samples, int micro_batch, double loss_scale,
                        const std::function<void()>& between);

  // Sums the gradients over the ranks.
  StepStatistics sum_gradients();

  // It cannot be retried: if it fails, some weights may have changed, so it throws Error and the learner is unsound.
  void update(const StepStatistics& statistics, double learning_rate);
  void discard();

  // Whether the state is worth saving: the weights are finite, and no update has failed.
  bool is_sound() const;

  // The views of both hold until the next call.
  TensorSet state();
  TensorSet weights();

 private:
  struct State;
  std::unique_ptr<State> self_;
};

}  // namespace trainer
