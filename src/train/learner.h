#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/safetensors.h"
#include "predict/patch_model.h"
#include "sampling/sample.h"
#include "team/team.h"

namespace trainer {

struct StepResult {
  bool applied = false;  // false if the loss or a gradient was not finite
  // Of each sample of the whole batch:
  std::vector<float> losses;
  std::vector<float> segmentation_losses;
  std::vector<float> classification_losses;  // before their weight
  double gradient_norm = 0;
  double loss_scale = 1;
};

// The network, the optimiser and the loss scaler: all that a step changes. This header includes no LibTorch.
class Learner {
 public:
  // `config` must be resolved. Call start() or restore() next.
  Learner(const Config& config, const Plan& plan, Team& team = Team::alone());
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;
  ~Learner();

  // Step 0: the seed's weights, or those of init_from. Returns a line for each of those that was not taken as it is.
  std::vector<std::string> start();
  void restore(const TensorSet& state);

  // One update from the whole batch, of which this rank has `share`. That goes `micro_batch` samples at a time, with a
  // call to `between` before each part. Unless the result says `applied`, nothing has changed; the same holds if it
  // throws. If one rank runs out of memory or meets an anomaly, all throw.
  StepResult step(std::span<const Sample> share, int micro_batch, double learning_rate,
                  const std::function<void()>& between);

  // The views of both hold until the next call.
  TensorSet state();
  TensorSet weights();

  bool weights_are_finite() const;
  PatchModel patch_model() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace trainer
