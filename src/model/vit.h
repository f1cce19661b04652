#pragma once

#include "model/transformer.h"

namespace trainer {

// The Vision Transformer (Dosovitskiy et al. 2021), which classifies by its class token.
class Vit final : public Transformer {
 public:
  Vit(const Plan& plan, at::Device device);

  NetworkOutput forward(const at::Tensor& images, std::size_t resolutions, const Dropout& dropout) const override;
};

}  // namespace trainer
