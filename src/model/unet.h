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

// nnU-Net's plain U-Net, with its parameter names. Tensors are (sample, channel, z, y, x).
class UNet {
 public:
  // The weights are zero until they are initialised or loaded.
  UNet(const Plan& plan, at::Device device);

  void initialize(Key key);

  const NamedTensors& parameters() const { return parameters_; }

  // Class scores at the `outputs` finest resolutions, the finest first. There are at most stages - 1.
  std::vector<at::Tensor> forward(const at::Tensor& images, std::size_t outputs = 1, const Dropout& dropout = {}) const;

 private:
  void add(const std::string& name, const std::vector<std::int64_t>& shape, std::int64_t outputs);
  at::Tensor stage(const std::string& name, at::Tensor x, const Int3& stride, const Dropout& dropout) const;

  std::vector<StagePlan> stages_;
  at::Device device_;
  NamedTensors parameters_;
};

}  // namespace trainer
