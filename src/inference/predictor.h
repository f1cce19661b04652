#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/safetensors.h"
#include "config/config.h"
#include "image/volume.h"

namespace trainer {

class Network;

struct Logits {
  Image voxels;             // empty from a classifier
  std::vector<float> head;  // empty without one
};

// Runs a model on one patch or image of the plan's size.
using Predictor = std::function<Logits(const Image& input)>;

class NotFinite : public Error {
 public:
  NotFinite()
      : Error(ExitCode::cannot_continue,
              "the model's logits are not finite, so its training diverged. Train with a lower train.learning_rate.") {}
};

// Follows the network's weights as they change.
Predictor as_predictor(std::shared_ptr<const Network> network, const ComputeConfig& compute);

// Gives the network the weights of a model file, which must fit exactly. Throws BadFile, naming `source`.
void load_weights(const Network& network, const TensorSet& weights, const fs::path& source);

}  // namespace trainer
