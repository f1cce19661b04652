#pragma once

#include "model/transformer.h"

namespace trainer {

// The Swin Transformer (Liu et al. 2021): attention within windows, which every second block shifts by half.
class Swin final : public Transformer {
 public:
  Swin(const Plan& plan, at::Device device);

  NetworkOutput forward(const at::Tensor& images, std::size_t resolutions, const Dropout& dropout) const override;

 private:
  struct Stage {
    std::int64_t side = 0;  // in tokens, like the window
    std::int64_t window = 0;
    std::int64_t heads = 0;
    at::Tensor offsets;  // for each pair of a window's tokens, its row in the table of biases
    at::Tensor seams;    // for shifted windows, what parts the tokens that were not neighbours
  };

  at::Tensor merge_patches(const std::string& name, const at::Tensor& x) const;
  at::Tensor attend_in_windows(const std::string& name, at::Tensor x, const Stage& stage, bool shifted) const;

  std::vector<Stage> stages_;
};

}  // namespace trainer
