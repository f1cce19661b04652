#include "model/unet.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/conv3d.h>
#include <ATen/ops/conv_transpose2d.h>
#include <ATen/ops/conv_transpose3d.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/linear.h>

#include <cmath>

#include "device/device.h"
#include "model/norm_activation.h"

namespace trainer {
namespace {

constexpr Int3 ones{1, 1, 1};
constexpr double no_activation = 1;  // as a slope

// Most voxels hold no target. A sigmoid that starts at one half spends its first hundreds of steps learning that.
constexpr float sigmoid_bias = -3;

std::string plain_stage(std::size_t level) { return fmt::format("encoder.stages.{}.0", level); }

std::string residual_block(std::size_t level, std::int64_t block) {
  return fmt::format("encoder.stages.{}.blocks.{}", level, block);
}

// Where there is a stride, pooling is the shortcut's first module.
std::string projection(const std::string& block, const Int3& stride) {
  return fmt::format("{}.skip.{}", block, stride == ones ? 0 : 1);
}

// A kernel without z goes to the 2D operators, which are much faster on one slice.
at::Tensor convolve(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, const Int3& stride) {
  const Int3 padding{weight.size(-3) / 2, weight.size(-2) / 2, weight.size(-1) / 2};
  if (weight.dim() == 5) return at::conv3d(x, weight, bias, tensor_order(stride), padding);
  return at::conv2d(x.squeeze(2), weight, bias, {stride[1], stride[0]}, {padding[1], padding[2]}).unsqueeze(2);
}

// The bias is added apart, since oneDNN's gradient for it takes several times as long as the kernel's.
at::Tensor upsample(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, const Int3& stride) {
  const at::Tensor y = weight.dim() == 5
                           ? at::conv_transpose3d(x, weight, {}, tensor_order(stride))
                           : at::conv_transpose2d(x.squeeze(2), weight, {}, {stride[1], stride[0]}).unsqueeze(2);
  return y + bias.to(y.scalar_type()).view({-1, 1, 1, 1});
}

// With so few outputs, oneDNN's fp32 convolution takes over twice as long as a matrix product.
at::Tensor score_voxels(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  if (!x.is_cpu() || !fuses_on_cpu() || x.scalar_type() != at::kFloat) return convolve(x, weight, bias, ones);
  return at::linear(x.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1);
}

at::Tensor drop_channels(const at::Tensor& x, const Dropout& dropout, const std::string& layer) {
  return dropout.probability == 0 ? x : x * dropout_factors(dropout, layer, x.size(1), x);
}

// LibTorch's avg_pool3d has no deterministic gradient on CUDA, and no bf16 on the CPU.
at::Tensor average_pool(at::Tensor x, const Int3& stride) {
  for (std::int64_t axis = 2; const std::int64_t length : tensor_order(stride)) {
    if (length > 1) x = x.unflatten(axis, {-1, length}).mean(axis + 1);
    ++axis;
  }
  return x.contiguous(at::MemoryFormat::ChannelsLast3d);
}

// The log-odds of each target at its likeliest voxel. The segmentation learns from every voxel and the head from one
// answer a patch, so a head that asks which classes are there starts from this, and learns a correction.
at::Tensor strongest_evidence(const at::Tensor& scores, Activation activation) {
  const at::Tensor values = scores.detach().to(at::kFloat);
  const at::Tensor probability = activation == Activation::softmax ? values.softmax(1).slice(1, 1) : values.sigmoid();
  return probability.amax({2, 3, 4}).logit(/*eps=*/1e-6);
}

}  // namespace

UNet::UNet(const Plan& plan, at::Device device)
    : Network(device),
      stages_(plan.stages),
      activation_(plan.labeling.activation),
      head_(plan.head.target),
      dimensions_(plan.preprocessing.dimensions) {
  add_encoder(std::ssize(plan.preprocessing.channels));
  // The decoder's stages count from the bottom.
  const std::int64_t outputs = plan.labeling.outputs();
  for (std::size_t up = 0; up + 1 < stages_.size(); ++up) {
    const StagePlan& below = stages_[stages_.size() - 1 - up];
    const StagePlan& here = stages_[stages_.size() - 2 - up];
    add(fmt::format("decoder.transpconvs.{}", up), kernel_shape(below.features, here.features, below.stride),
        here.features);
    add_stack(fmt::format("decoder.stages.{}", up), decoder_layers(), 2 * here.features, here);
    add(fmt::format("decoder.seg_layers.{}", up), kernel_shape(outputs, here.features, ones), outputs);
  }
  if (const auto answers = std::ssize(plan.head.names); answers > 0) {
    std::int64_t features = 0;
    for (const StagePlan& stage : stages_) features += 2 * stage.features;
    add("classifier", {answers, features}, answers);
  }
}

bool UNet::is_head(std::string_view name) const {
  return name.starts_with("decoder.seg_layers.") || name.starts_with("classifier.");
}

std::vector<std::int64_t> UNet::kernel_shape(std::int64_t first, std::int64_t second, const Int3& kernel) const {
  if (dimensions_ == 2) return {first, second, kernel[1], kernel[0]};
  return {first, second, kernel[2], kernel[1], kernel[0]};
}

void UNet::add(const std::string& name, const std::vector<std::int64_t>& shape, std::int64_t outputs) {
  add_parameter(name + ".weight", shape);
  add_parameter(name + ".bias", {outputs});
}

void UNet::add_layer(const std::string& name, std::int64_t inputs, std::int64_t outputs, const Int3& kernel) {
  add(name + ".conv", kernel_shape(outputs, inputs, kernel), outputs);
  add(name + ".norm", {outputs}, outputs);
}

void UNet::add_stack(const std::string& name, int layers, std::int64_t inputs, const StagePlan& stage) {
  for (int i = 0; i < layers; ++i) {
    add_layer(fmt::format("{}.convs.{}", name, i), i == 0 ? inputs : stage.features, stage.features, stage.kernel);
  }
}

void UNet::add_encoder(std::int64_t channels) {
  if (is_residual()) add_stack("encoder.stem", 1, std::exchange(channels, stages_[0].features), stages_[0]);
  for (std::size_t level = 0; level < stages_.size(); ++level) {
    const StagePlan& stage = stages_[level];
    if (!is_residual()) add_stack(plain_stage(level), 2, channels, stage);
    for (std::int64_t i = 0; i < stage.blocks; ++i) {
      const std::string name = residual_block(level, i);
      add_layer(name + ".conv1", i == 0 ? channels : stage.features, stage.features, stage.kernel);
      add_layer(name + ".conv2", stage.features, stage.features, stage.kernel);
      if (i > 0 || channels == stage.features) continue;
      add_parameter(projection(name, stage.stride) + ".conv.weight", kernel_shape(stage.features, channels, ones));
      add(projection(name, stage.stride) + ".norm", {stage.features}, stage.features);
    }
    channels = stage.features;
  }
}

void UNet::initialize(Key key) {
  for (const auto& [name, parameter] : weights()) {
    std::vector<float> values(static_cast<std::size_t>(parameter.numel()));
    if (parameter.dim() > 2) {  // He's initialisation
      const double fan_in = static_cast<double>(parameter.numel()) / static_cast<double>(parameter.size(0));
      Random(key.with(name)).fill_normal(values, std::sqrt(2 / (1 + (negative_slope * negative_slope)) / fan_in));
    } else if (name.ends_with("norm.weight") && !name.ends_with("conv2.norm.weight")) {
      std::ranges::fill(values, 1.0F);  // a residual block starts as its shortcut
    } else if (name.starts_with("decoder.seg_layers") && activation_ != Activation::softmax) {
      std::ranges::fill(values, sigmoid_bias);
    }
    parameter.detach().copy_(borrow(values.data(), parameter.sizes(), at::kFloat));
  }
}

at::Tensor UNet::layer(const std::string& name, const at::Tensor& x, const Int3& stride, double slope) const {
  // The norm would subtract the convolution's bias again, so it is not added.
  return norm_and_activate(convolve(x, weight(name + ".conv.weight"), {}, stride), weight(name + ".norm.weight"),
                           weight(name + ".norm.bias"), slope);
}

at::Tensor UNet::stack(const std::string& name, int layers, at::Tensor x, const Int3& stride,
                       const Dropout& dropout) const {
  for (int i = 0; i < layers; ++i) {
    const std::string part = fmt::format("{}.convs.{}", name, i);
    x = drop_channels(layer(part, x, i == 0 ? stride : ones, negative_slope), dropout, part);
  }
  return x;
}

at::Tensor UNet::block(const std::string& name, at::Tensor x, const Int3& stride, const Dropout& dropout) const {
  at::Tensor y = drop_channels(layer(name + ".conv1", x, stride, negative_slope), dropout, name);
  y = layer(name + ".conv2", y, ones, no_activation);
  x = average_pool(std::move(x), stride);
  if (x.size(1) != y.size(1)) x = layer(projection(name, stride), x, ones, no_activation);
  return at::leaky_relu(x + y, negative_slope);
}

std::vector<at::Tensor> UNet::encode(at::Tensor x, const Dropout& dropout) const {
  if (is_residual()) x = stack("encoder.stem", 1, std::move(x), ones, dropout);
  std::vector<at::Tensor> levels;
  for (std::size_t level = 0; level < stages_.size(); ++level) {
    const StagePlan& stage = stages_[level];
    if (!is_residual()) x = stack(plain_stage(level), 2, std::move(x), stage.stride, dropout);
    for (std::int64_t i = 0; i < stage.blocks; ++i) {
      x = block(residual_block(level, i), std::move(x), i == 0 ? stage.stride : ones, dropout);
    }
    levels.push_back(x);
  }
  return levels;
}

// The maximum sees a small lesion, which the mean would drown, and the fine levels see it before the deep ones learn
// to.
at::Tensor UNet::classify(const std::vector<at::Tensor>& levels) const {
  if (!weights().contains("classifier.weight")) return {};
  std::vector<at::Tensor> pooled;
  for (const at::Tensor& level : levels) {
    pooled.push_back(level.mean({2, 3, 4}, false, at::kFloat));
    pooled.push_back(level.amax({2, 3, 4}).to(at::kFloat));
  }
  return at::linear(at::cat(pooled, 1), weight("classifier.weight"), weight("classifier.bias"));
}

NetworkOutput UNet::forward(const at::Tensor& images, std::size_t resolutions, const Dropout& dropout) const {
  std::vector<at::Tensor> skips = encode(images.to(at::MemoryFormat::ChannelsLast3d), dropout);
  NetworkOutput output{.scores = std::vector<at::Tensor>(resolutions), .classes = classify(skips)};
  at::Tensor x = std::move(skips.back());
  skips.pop_back();
  for (std::size_t up = 0; !skips.empty(); ++up) {
    const std::size_t level = skips.size() - 1;
    const auto parameter = [&](const char* part, const char* kind) {
      return weight(fmt::format("decoder.{}.{}.{}", part, up, kind));
    };
    x = upsample(x, parameter("transpconvs", "weight"), parameter("transpconvs", "bias"), stages_[level + 1].stride);
    x = at::cat({x, skips.back()}, 1);
    skips.pop_back();
    x = stack(fmt::format("decoder.stages.{}", up), decoder_layers(), std::move(x), ones, dropout);
    if (level < resolutions) {
      output.scores[level] = score_voxels(x, parameter("seg_layers", "weight"), parameter("seg_layers", "bias"));
    }
  }
  if (head_ == HeadTarget::patch) output.classes = output.classes + strongest_evidence(output.scores[0], activation_);
  return output;
}

}  // namespace trainer
