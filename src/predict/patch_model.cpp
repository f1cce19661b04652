#include "predict/patch_model.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/GradMode.h>

#include "checkpoint/run_folder.h"
#include "device/autocast.h"
#include "model/network.h"

namespace trainer {

PatchModel as_patch_model(std::shared_ptr<const Network> network, const std::string& device, Precision precision) {
  return [network = std::move(network), device = at::Device(device), precision](const Image& patch) {
    const c10::NoGradGuard no_gradients;
    const Autocast autocast(device, precision);
    const auto [x, y, z] = patch.shape;
    const at::Tensor input = stack_on(device, {borrow(patch.voxels.data(), {patch.channels, z, y, x}, at::kFloat)});
    const NetworkOutput output = network->forward(input, 1, {});
    PatchScores scores;
    if (!output.scores.empty()) {
      scores.voxels = Image(patch.shape, output.scores[0].size(1));
      at::from_blob(scores.voxels.voxels.data(), output.scores[0].sizes(), at::kFloat).copy_(output.scores[0]);
    }
    if (output.classes.defined()) {
      scores.classes.resize(static_cast<std::size_t>(output.classes.numel()));
      at::from_blob(scores.classes.data(), output.classes.sizes(), at::kFloat).copy_(output.classes);
    }
    return scores;
  };
}

PatchModel load_patch_model(const ModelFile& file, const fs::path& source, const std::string& device,
                            Precision precision) {
  auto network = make_network(file.plan, at::Device(device), RunFolder{source.parent_path()}.script());
  copy_from(as_weights_of(file.plan, file.weights), "", network->weights(), source);
  return as_patch_model(std::move(network), device, precision);
}

}  // namespace trainer
