#include "inference/predictor.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/GradMode.h>

#include "device/autocast.h"
#include "model/network.h"

namespace trainer {

Predictor as_predictor(std::shared_ptr<const Network> network, const ComputeConfig& compute) {
  return [network = std::move(network), device = at::Device(compute.device),
          precision = compute.precision](const Image& patch) {
    const c10::NoGradGuard no_gradients;
    const Autocast autocast(device, precision);
    const auto [x, y, z] = patch.shape;
    const at::Tensor input = stack_on(device, {borrow(patch.voxels.data(), {patch.channels, z, y, x}, at::kFloat)});
    const NetworkOutput output = network->forward(input, {});
    Logits logits;
    if (!output.voxel_logits.empty()) {
      logits.voxels = Image(patch.shape, output.voxel_logits[0].size(1));
      at::from_blob(logits.voxels.voxels.data(), output.voxel_logits[0].sizes(), at::kFloat)
          .copy_(output.voxel_logits[0]);
    }
    if (output.head_logits.defined()) {
      logits.head.resize(static_cast<std::size_t>(output.head_logits.numel()));
      at::from_blob(logits.head.data(), output.head_logits.sizes(), at::kFloat).copy_(output.head_logits);
    }
    return logits;
  };
}

void load_weights(const Network& network, const TensorSet& weights, const fs::path& source) {
  copy_from(network.without_aliases(weights), "", network.weights(), source);
}

}  // namespace trainer
