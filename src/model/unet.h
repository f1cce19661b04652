#pragma once

#include <vector>

#include "model/network.h"

namespace trainer {

// nnU-Net's U-Net, plain or with a residual encoder, under its parameter names. For pictures, its kernels have no z.
// Dropout drops whole channels.
class UNet final : public Network {
 public:
  UNet(const Plan& plan, at::Device device);

  void initialize(Key key) override;
  NetworkOutput forward(const at::Tensor& images, std::size_t resolutions, const Dropout& dropout) const override;
  bool is_head(std::string_view name) const override;

 private:
  bool is_residual() const { return stages_[0].blocks > 0; }
  int decoder_layers() const { return is_residual() ? 1 : 2; }

  std::vector<std::int64_t> kernel_shape(std::int64_t first, std::int64_t second, const Int3& kernel) const;
  void add(const std::string& name, const std::vector<std::int64_t>& shape, std::int64_t outputs);
  void add_layer(const std::string& name, std::int64_t inputs, std::int64_t outputs, const Int3& kernel);
  void add_stack(const std::string& name, int layers, std::int64_t inputs, const StagePlan& stage);
  void add_encoder(std::int64_t channels);

  at::Tensor layer(const std::string& name, const at::Tensor& x, const Int3& stride, double slope) const;
  at::Tensor stack(const std::string& name, int layers, at::Tensor x, const Int3& stride, const Dropout& dropout) const;
  at::Tensor block(const std::string& name, at::Tensor x, const Int3& stride, const Dropout& dropout) const;
  std::vector<at::Tensor> encode(at::Tensor x, const Dropout& dropout) const;
  at::Tensor classify(const std::vector<at::Tensor>& levels) const;

  std::vector<StagePlan> stages_;
  Activation activation_;
  HeadTarget head_;
  int dimensions_;
};

}  // namespace trainer
