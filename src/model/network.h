#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/random.h"
#include "config/plan.h"
#include "device/tensors.h"

namespace trainer {

// What makes a pass one of training. Each sample's key decides what is dropped for it, wherever in a batch it stands.
struct Dropout {
  double probability = 0;
  std::span<const Key> keys;  // none outside training
};

struct NetworkOutput {
  std::vector<at::Tensor> scores;  // for each voxel, at the finest resolution first; none from a classifier
  at::Tensor classes;              // the head's (sample, output); undefined without a head
};

// Tensors are (sample, channel, z, y, x), and a picture is one slice.
class Network {
 public:
  virtual ~Network() = default;

  virtual void initialize(Key key) = 0;

  // A U-Net gives scores at `resolutions` resolutions, which are at most its stages - 1.
  virtual NetworkOutput forward(const at::Tensor& images, std::size_t resolutions, const Dropout& dropout) const = 0;

  // Whether the weight of this name belongs to the last layer, whose size goes with the classes.
  virtual bool is_head(std::string_view name) const = 0;

  // Python's state_dict: the parameters, and any buffers. One tensor may have several names.
  const NamedTensors& weights() const { return weights_; }

  // Those that learn, each under its first name.
  NamedTensors parameters() const;

 protected:
  explicit Network(at::Device device) : device_(device) {}

  void add_parameter(const std::string& name, at::IntArrayRef shape);
  void adopt(const std::string& name, const at::Tensor& weight) { weights_[name] = weight; }
  const at::Tensor& weight(const std::string& name) const { return weights_.at(name); }
  at::Device device() const { return device_; }

 private:
  at::Device device_;
  NamedTensors weights_;
};

// Initialise or load its weights next. `script` is the file of a TorchScript network. Throws Error.
std::shared_ptr<Network> make_network(const Plan& plan, at::Device device, const fs::path& script);

// A factor for each of `count` values of each sample: 0 for those dropped, and for the others what keeps the mean.
at::Tensor dropout_factors(const Dropout& dropout, const std::string& layer, std::int64_t count,
                           const at::Tensor& like);

}  // namespace trainer
