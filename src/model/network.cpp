#include "model/network.h"

#include <ATen/ops/zeros.h>

#include <set>

namespace trainer {

NamedTensors Network::parameters() const {
  NamedTensors distinct;
  std::set<const c10::TensorImpl*> seen;
  for (const auto& [name, tensor] : weights_) {
    if (tensor.requires_grad() && seen.insert(tensor.unsafeGetTensorImpl()).second) distinct[name] = tensor;
  }
  return distinct;
}

void Network::add_parameter(const std::string& name, at::IntArrayRef shape) {
  adopt(name, at::zeros(shape, device_).requires_grad_());
}

at::Tensor dropout_factors(const Dropout& dropout, const std::string& layer, std::int64_t count,
                           const at::Tensor& like) {
  std::vector<float> factors;
  for (const Key key : dropout.keys) {
    Random random(key.with("dropout").with(layer));
    for (std::int64_t i = 0; i < count; ++i) {
      factors.push_back(random.chance(dropout.probability) ? 0.0F : static_cast<float>(1 / (1 - dropout.probability)));
    }
  }
  std::vector<std::int64_t> shape{like.size(0), count};
  shape.resize(static_cast<std::size_t>(like.dim()), 1);
  return upload(borrow(factors.data(), shape, at::kFloat), like.device()).to(like.scalar_type());
}

}  // namespace trainer
