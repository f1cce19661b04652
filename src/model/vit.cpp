#include "model/vit.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

namespace trainer {

Vit::Vit(const Plan& plan, at::Device device) : Transformer(plan, device, /*epsilon=*/1e-6) {
  const std::int64_t width = plan.network.width;
  const std::int64_t side = plan.patch[0] / vit_patch;
  add_embedding(vit_patch, width);
  add_parameter("cls_token", {1, 1, width});
  add_parameter("pos_embed", {1, 1 + (side * side), width});
  for (std::int64_t i = 0; i < plan.network.blocks[0]; ++i) add_block(fmt::format("blocks.{}", i), width);
  add_norm("norm", width);
  add_linear("head", width, std::ssize(plan.head.names));
}

NetworkOutput Vit::forward(const at::Tensor& images, std::size_t /*resolutions*/, const Dropout& dropout) const {
  at::Tensor x = at::cat({weight("cls_token").expand({images.size(0), -1, -1}), embed(images).flatten(1, 2)}, 1) +
                 weight("pos_embed");
  for (std::int64_t i = 0; i < plan().blocks[0]; ++i) {
    const std::string name = fmt::format("blocks.{}", i);
    const auto attention = [&](const at::Tensor& tokens) { return attend(name, tokens, plan().heads, {}); };
    x = block(name, i, std::move(x), attention, dropout);
  }
  return {.scores = {}, .classes = linear("head", norm("norm", x.select(1, 0)))};
}

}  // namespace trainer
