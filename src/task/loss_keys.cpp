#include "task/loss_keys.h"

#include <algorithm>

namespace trainer {

void LossKeys::bind(KeyBinder& key) {
  using Weights = std::map<std::string, double>;
  const auto parse = [](const Node& node) -> std::optional<Weights> {
    Weights weights;
    for (const Node& child : node.children) {
      if (const auto weight = codec::real(0, 1e6).parse(child)) weights[child.key] = *weight;
    }
    return node.kind == Node::Kind::map && weights.size() == node.children.size() ? std::optional(weights)
                                                                                  : std::nullopt;
  };
  key("loss.class_weights", class_weights,
      codec::Codec<Weights>{"a weight of 0 or more for some classes, such as {tumour: 3}", parse});
}

std::vector<float> class_weights(const LossKeys& keys, const std::vector<std::string>& outputs) {
  std::vector<float> weights(keys.class_weights.empty() ? 0 : outputs.size(), 1);
  for (const auto& [name, weight] : keys.class_weights) {
    auto found = std::ranges::find(outputs, name);
    if (found == outputs.end()) found = std::ranges::find(outputs, lower_case(name), lower_case);
    if (found == outputs.end()) {
      throw Error(ExitCode::bad_config, "loss.class_weights names {}, but the classes are {}. Use one of those.", name,
                  join(outputs, ", "));
    }
    weights[found - outputs.begin()] = static_cast<float>(weight);
  }
  if (!weights.empty() && std::ranges::max(weights) == 0) {
    throw Error(ExitCode::bad_config,
                "loss.class_weights is 0 for every class, so nothing would be learnt. Raise one.");
  }
  return weights;
}

void SegmentationLossOptions::bind(KeyBinder& key) {
  using namespace codec;
  key("loss.dice_weight", dice_weight, real(0, 1000));
  key("loss.cross_entropy_weight", cross_entropy_weight, real(0, 1000));
  key("loss.focal_gamma", focal_gamma, real(0, 10));
  key("loss.top_k", top_k, real(1e-6, 1));
  key("loss.tversky_alpha", tversky_alpha, real(0, 10));
  key("loss.tversky_beta", tversky_beta, real(0, 10));
}

void SegmentationLossOptions::check(const ConfigValues& values) const {
  if (dice_weight == 0 && cross_entropy_weight == 0) {
    values.refuse("loss.dice_weight",
                  "is 0, and so is loss.cross_entropy_weight, so nothing would be learnt. Raise one.");
  }
  if (tversky_alpha == 0 && tversky_beta == 0)
    values.refuse("loss.tversky_alpha", "is 0, and so is loss.tversky_beta, so no error would count. Raise one.");
  if (cross_entropy_weight == 0 && (focal_gamma != 0 || top_k != 1)) {
    values.refuse("loss.cross_entropy_weight",
                  "is 0, so loss.focal_gamma and loss.top_k would have no effect. Raise it, or remove them.");
  }
  if (dice_weight == 0 && (tversky_alpha != 0.5 || tversky_beta != 0.5)) {
    values.refuse("loss.dice_weight", "is 0, so the Tversky keys would have no effect. Raise it, or remove them.");
  }
}

SegmentationLossOptions segmentation_loss_options(const ConfigValues& values, const std::vector<std::string>& outputs) {
  auto options = read_keys<SegmentationLossOptions>(values);
  options.class_weights = class_weights(read_keys<LossKeys>(values), outputs);
  // Runs without fixed shards keep the rounding that they started with.
  if (values.contains("train.shards") && values.at("train.shards").is_number()) options.chunk_size = 1 << 24;
  return options;
}

}  // namespace trainer
