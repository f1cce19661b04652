#pragma once

#include "model/network.h"

namespace trainer {

// The layers that ViT and Swin share, under timm's parameter names. Tokens have their features last. Dropout is
// stochastic depth: it skips a block's branches, the more often the deeper the block.
class Transformer : public Network {
 public:
  void initialize(Key key) override;
  bool is_head(std::string_view name) const override { return name.starts_with("head."); }

 protected:
  Transformer(const Plan& plan, at::Device device, double epsilon);

  void add_linear(const std::string& name, std::int64_t inputs, std::int64_t outputs);
  void add_norm(const std::string& name, std::int64_t width);
  void add_embedding(std::int64_t patch, std::int64_t width);
  void add_block(const std::string& name, std::int64_t width);

  at::Tensor linear(const std::string& name, const at::Tensor& x) const;
  at::Tensor norm(const std::string& name, const at::Tensor& x) const;

  // Gives (sample, row, column, feature).
  at::Tensor embed(const at::Tensor& images) const;

  // Within each group of (group, token, feature). `bias`, if defined, is added to the scores: (group, head, token,
  // token).
  at::Tensor attend(const std::string& block, const at::Tensor& x, std::int64_t heads, const at::Tensor& bias) const;

  // `depth` counts the blocks before it, in all stages.
  using Attention = std::function<at::Tensor(const at::Tensor&)>;
  at::Tensor block(const std::string& name, std::int64_t depth, at::Tensor x, const Attention& attention,
                   const Dropout& dropout) const;

  const NetworkPlan& plan() const { return plan_; }

 private:
  NetworkPlan plan_;
  HeadTarget head_;
  double epsilon_;
};

}  // namespace trainer
