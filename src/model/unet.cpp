#include "model/unet.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/conv3d.h>
#include <ATen/ops/conv_transpose3d.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "model/norm_activation.h"

namespace trainer {
namespace {

std::string encoder_stage(std::size_t level) { return fmt::format("encoder.stages.{}.0", level); }

std::vector<std::int64_t> kernel_shape(std::int64_t first, std::int64_t second, const Int3& kernel) {
  return {first, second, kernel[2], kernel[1], kernel[0]};
}

at::Tensor drop_channels(const at::Tensor& x, const Dropout& dropout, const std::string& layer) {
  std::vector<float> factors;
  for (const Key key : dropout.keys) {
    Random random(key.with("dropout").with(layer));
    for (std::int64_t c = 0; c < x.size(1); ++c) {
      factors.push_back(random.chance(dropout.probability) ? 0.0F : static_cast<float>(1 / (1 - dropout.probability)));
    }
  }
  return x * borrow(factors.data(), {x.size(0), x.size(1), 1, 1, 1}, at::kFloat).to(x.options(), false, /*copy=*/true);
}

}  // namespace

UNet::UNet(const Plan& plan, at::Device device) : stages_(plan.stages), device_(device) {
  const auto add_stage = [&](const std::string& name, std::int64_t inputs, const StagePlan& stage) {
    for (int i = 0; i < 2; ++i) {
      add(fmt::format("{}.convs.{}.conv", name, i),
          kernel_shape(stage.features, i == 0 ? inputs : stage.features, stage.kernel), stage.features);
      add(fmt::format("{}.convs.{}.norm", name, i), {stage.features}, stage.features);
    }
  };
  for (std::size_t level = 0; level < stages_.size(); ++level) {
    const auto inputs = level == 0 ? std::ssize(plan.preprocessing.channels) : stages_[level - 1].features;
    add_stage(encoder_stage(level), inputs, stages_[level]);
  }
  // The decoder's stages count from the bottom.
  const std::int64_t classes = std::ssize(plan.preprocessing.classes);
  for (std::size_t up = 0; up + 1 < stages_.size(); ++up) {
    const StagePlan& below = stages_[stages_.size() - 1 - up];
    const StagePlan& here = stages_[stages_.size() - 2 - up];
    add(fmt::format("decoder.transpconvs.{}", up), kernel_shape(below.features, here.features, below.stride),
        here.features);
    add_stage(fmt::format("decoder.stages.{}", up), 2 * here.features, here);
    add(fmt::format("decoder.seg_layers.{}", up), kernel_shape(classes, here.features, {1, 1, 1}), classes);
  }
}

void UNet::add(const std::string& name, const std::vector<std::int64_t>& shape, std::int64_t outputs) {
  parameters_[name + ".weight"] = at::zeros(shape, device_).requires_grad_();
  parameters_[name + ".bias"] = at::zeros({outputs}, device_).requires_grad_();
}

void UNet::initialize(Key key) {
  for (const auto& [name, parameter] : parameters_) {
    std::vector<float> values(static_cast<std::size_t>(parameter.numel()), name.ends_with("norm.weight") ? 1 : 0);
    if (parameter.dim() > 1) {  // He's initialisation
      const double fan_in = static_cast<double>(parameter.numel()) / static_cast<double>(parameter.size(0));
      Random(key.with(name)).fill_normal(values, std::sqrt(2 / (1 + (negative_slope * negative_slope)) / fan_in));
    }
    parameter.detach().copy_(borrow(values.data(), parameter.sizes(), at::kFloat));
  }
}

at::Tensor UNet::stage(const std::string& name, at::Tensor x, const Int3& stride, const Dropout& dropout) const {
  for (int i = 0; i < 2; ++i) {
    const std::string layer = fmt::format("{}.convs.{}", name, i);
    const at::Tensor& weight = parameters_.at(layer + ".conv.weight");
    const Int3 padding{weight.size(2) / 2, weight.size(3) / 2, weight.size(4) / 2};
    // The norm would subtract the convolution's bias again, so it is not added.
    x = at::conv3d(x, weight, {}, i == 0 ? tensor_order(stride) : Int3{1, 1, 1}, padding);
    x = norm_and_activate(x, parameters_.at(layer + ".norm.weight"), parameters_.at(layer + ".norm.bias"));
    if (dropout.probability > 0) x = drop_channels(x, dropout, layer);
  }
  return x;
}

std::vector<at::Tensor> UNet::forward(const at::Tensor& images, std::size_t outputs, const Dropout& dropout) const {
  at::Tensor x = images.to(at::MemoryFormat::ChannelsLast3d);
  std::vector<at::Tensor> skips;
  for (std::size_t level = 0; level < stages_.size(); ++level) {
    x = skips.emplace_back(stage(encoder_stage(level), x, stages_[level].stride, dropout));
  }
  skips.pop_back();

  std::vector<at::Tensor> scores(outputs);
  for (std::size_t up = 0; !skips.empty(); ++up) {
    const std::size_t level = skips.size() - 1;
    const auto parameter = [&](const char* part, const char* kind) {
      return parameters_.at(fmt::format("decoder.{}.{}.{}", part, up, kind));
    };
    x = at::conv_transpose3d(x, parameter("transpconvs", "weight"), parameter("transpconvs", "bias"),
                             tensor_order(stages_[level + 1].stride));
    x = at::cat({x, skips.back()}, 1);
    skips.pop_back();
    x = stage(fmt::format("decoder.stages.{}", up), std::move(x), {1, 1, 1}, dropout);
    if (level < outputs)
      scores[level] = at::conv3d(x, parameter("seg_layers", "weight"), parameter("seg_layers", "bias"));
  }
  return scores;
}

}  // namespace trainer
