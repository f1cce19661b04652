#pragma once

#include <span>
#include <vector>

#include "base/random.h"
#include "config/plan.h"
#include "device/tensors.h"

namespace trainer {

// Drops whole channels. Each sample's are decided by its own key, wherever in a batch it stands.
struct Dropout {
  double probability = 0;
  std::span<const Key> keys;
};

struct NetworkOutput {
  std::vector<at::Tensor> scores;  // for each voxel, at the finest resolution first
  at::Tensor classes;              // the head's (sample, output); undefined without a head
};

// nnU-Net's U-Net, plain or with a residual encoder, under its parameter names. Tensors are (sample, channel, z, y, x).
class UNet {
 public:
  // The weights are zero until they are initialised or loaded.
  UNet(const Plan& plan, at::Device device);

  void initialize(Key key);

  const NamedTensors& parameters() const { return parameters_; }

  // Gives scores at `resolutions` resolutions, which are at most stages - 1.
  NetworkOutput forward(const at::Tensor& images, std::size_t resolutions = 1, const Dropout& dropout = {}) const;

 private:
  bool is_residual() const { return stages_[0].blocks > 0; }
  int decoder_layers() const { return is_residual() ? 1 : 2; }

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
  at::Device device_;
  NamedTensors parameters_;
};

}  // namespace trainer
