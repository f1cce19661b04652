// nnU-Net's U-Net: its keys, nnU-Net's rules for its shape, the network, and its export.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/linear.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <ranges>

#include "base/log.h"
#include "device/tensors.h"
#include "model/architecture.h"
#include "model/convolution.h"
#include "model/network.h"
#include "model/norm_activation.h"
#include "plan/preprocessing.h"

namespace trainer {
namespace {

// Keys

constexpr std::size_t most_stages = 10;

// The last three are residual too, and are planned as nnU-Net's presets of those names are.
enum class Encoder { plain, residual, resenc_m, resenc_l, resenc_xl };

struct UNetKeys {
  void bind(KeyBinder& key) {
    using namespace codec;
    const auto by_stage = [](const auto& item) { return or_auto(list(item, 2, most_stages)); };
    key("model.encoder", encoder, choice<Encoder>({"plain", "residual", "resenc_m", "resenc_l", "resenc_xl"}));
    key("model.features", features, by_stage(integer<std::int64_t>(1, 4096)));
    key("model.blocks", blocks, or_auto(list(integer<std::int64_t>(1, 64), 1, most_stages)));
    key("model.kernels", kernels, by_stage(by_axis(integer<std::int64_t>(1, 7))));
    key("model.strides", strides, by_stage(by_axis(integer<std::int64_t>(1, 2))));
    key("model.dropout", dropout, real(0, 0.9));
    key("model.deep_supervision", deep_supervision, boolean());
    key.now_auto("model.direct_gradient", direct_gradient, boolean());
  }

  void check(const ConfigValues& values) const {
    const auto has_even_side = [](const Int3& kernel) {
      return std::ranges::any_of(kernel, [](auto side) { return side > 0 && side % 2 == 0; });
    };
    if (kernels && std::ranges::any_of(*kernels, has_even_side)) {
      values.refuse("model.kernels", "has an even size; expected 1, 3, 5 or 7.");
    }
    if (strides && std::ranges::max(strides->front()) > 1) {
      values.refuse("model.strides", "must start with [1, 1, 1], since the first stage has the patch's resolution.");
    }
    for (const char* key : {"model.blocks", "model.kernels", "model.strides"}) {
      if (!values.at(key).is_array() || values.at(key).size() == stage_count()) continue;
      values.refuse(key, fmt::format("has {} stages; expected {}, as in the model's other lists.",
                                     values.at(key).size(), stage_count().value()));
    }
  }

  bool is_residual() const { return encoder != Encoder::plain; }
  bool is_preset() const { return encoder > Encoder::residual; }

  std::optional<std::size_t> stage_count() const {
    if (features) return features->size();
    if (blocks) return blocks->size();
    if (kernels) return kernels->size();
    return strides ? std::optional(strides->size()) : std::nullopt;
  }

  Encoder encoder = Encoder::plain;
  std::optional<std::vector<std::int64_t>> features;
  std::optional<std::vector<std::int64_t>> blocks;
  std::optional<std::vector<Int3>> kernels;
  std::optional<std::vector<Int3>> strides;
  double dropout = 0;
  bool deep_supervision = true;
  bool direct_gradient = false;
};

void check_unet(const ConfigValues& values) {
  const auto keys = read_keys<UNetKeys>(values);
  if (keys.blocks && !keys.is_residual()) {
    values.refuse("model.blocks", "is set, but has no effect unless model.encoder is residual. Remove it.");
  }
  if (keys.blocks && keys.blocks->size() < 2) {
    values.refuse("model.blocks", "has one stage, but a U-Net has two or more. List a value for each stage.");
  }
}

// Planning

struct StagePlan {
  std::int64_t features = 0;
  Int3 kernel{};
  Int3 stride{};
  std::int64_t blocks = 0;  // residual ones; a plain encoder has none
};
TRAINER_JSON(StagePlan, features, kernel, stride, blocks)

std::vector<StagePlan> stages_of(const Plan& plan) { return plan.part<std::vector<StagePlan>>("stages"); }

// An axis is halved while it has 8 voxels and is within twice the finest spacing; coarser axes get kernel 1.
// Unless the keys list them, there are as many stages as that allows, but one axis alone is halved only from 12 voxels.
// A CPU gets fewer features than nnU-Net's.
std::vector<StagePlan> plan_stages(const NetworkIo& io, const UNetKeys& keys, bool on_cpu) {
  const int dimensions = io.input.dimensions;
  const std::int64_t base_features = on_cpu ? 16 : 32;
  const std::int64_t most_on_gpu = dimensions == 2 ? 512 : 320;
  const std::int64_t most_features = on_cpu ? 128 : most_on_gpu;
  constexpr std::array<std::int64_t, 8> usual_blocks{1, 3, 4, 6, 6, 6, 6, 6};
  const auto count = keys.stage_count();
  Int3 size = io.patch;
  Real3 step = io.input.spacing;
  StagePlan stage{.features = 0, .kernel = {1, 1, 1}, .stride = {1, 1, 1}};
  std::vector<StagePlan> stages;
  for (std::size_t level = 0; level < count.value_or(usual_blocks.size()); ++level) {
    stage.features = keys.features ? (*keys.features)[level] : std::min(base_features << level, most_features);
    if (keys.is_residual())
      stage.blocks = keys.blocks ? (*keys.blocks)[level] : usual_blocks[std::min(level, usual_blocks.size() - 1)];
    double finest_halvable = std::numeric_limits<double>::infinity();
    for (int axis = 0; axis < dimensions; ++axis) {
      if (step[axis] < 2 * std::ranges::min(std::span(step).first(dimensions))) stage.kernel[axis] = 3;
      if (size[axis] >= 8) finest_halvable = std::min(finest_halvable, step[axis]);
    }
    stages.push_back(stage);

    const Int3 before = size;
    for (int axis = 0; axis < dimensions; ++axis) {
      stage.stride[axis] = size[axis] >= 8 && step[axis] < 2 * finest_halvable ? 2 : 1;
      if (keys.strides && level + 1 < count)
        stage.stride[axis] = with_z("model.strides", (*keys.strides)[level + 1], dimensions)[axis];
      size[axis] = (size[axis] + stage.stride[axis] - 1) / stage.stride[axis];
      step[axis] *= static_cast<double>(stage.stride[axis]);
    }
    const auto halved = std::ranges::max_element(stage.stride) - stage.stride.begin();
    const bool is_worthwhile = product(stage.stride) > 2 || (product(stage.stride) == 2 && before[halved] >= 12);
    if (!count && stages.size() >= 2 && !is_worthwhile) break;
  }
  stages.back().kernel = {3, 3, dimensions == 2 ? 1 : 3};
  for (std::size_t level = 0; keys.kernels && level < stages.size(); ++level)
    stages[level].kernel = with_z("model.kernels", (*keys.kernels)[level], dimensions);
  return stages;
}

std::int64_t activation_size(const std::vector<StagePlan>& stages, const Int3& patch, std::int64_t outputs) {
  std::int64_t voxels = product(patch);
  std::int64_t total = 0;
  for (const StagePlan& stage : stages) {
    voxels /= product(stage.stride);
    // On the way up there are the upsampled map and those of the convolutions.
    const std::int64_t down = stage.blocks > 0 ? (2 * stage.blocks) + 1 : 2;
    const std::int64_t up = stage.blocks > 0 ? 2 : 3;
    total += voxels * down * stage.features;
    if (&stage != &stages.back()) total += voxels * up * stage.features;
  }
  return total + (product(patch) * outputs);
}

// nnU-Net's figures.
MemoryReference memory_reference(const UNetKeys& keys, int dimensions) {
  struct Measured {
    std::int64_t gigabytes;
    double in_3d;
    double in_2d;
  };
  constexpr std::array<Measured, 5> by_encoder{
      {{8, 560e6, 85e6}, {8, 680e6, 135e6}, {8, 680e6, 135e6}, {24, 2100e6, 380e6}, {40, 3600e6, 560e6}}};
  const Measured& measured = by_encoder.at(static_cast<std::size_t>(keys.encoder));
  const int batch_size = dimensions == 2 ? 12 : 2;
  return {.memory = measured.gigabytes << 30,
          .activations = dimensions == 2 ? measured.in_2d : measured.in_3d,
          .batch_size = batch_size,
          .least_batch_size = keys.is_residual() ? batch_size : 2,
          .dataset_fraction = keys.is_preset() ? 1 : 0.05,
          .is_requested = keys.is_preset()};
}

NetworkDesign design_unet(const ConfigValues& values, const NetworkIo& io, bool on_cpu) {
  const auto keys = read_keys<UNetKeys>(values);
  const std::vector<StagePlan> stages = plan_stages(io, keys, on_cpu && !keys.is_preset());
  NetworkDesign design{.plan_parts = {{"stages", stages}}, .decay_norms = io.input.dimensions == 3};
  for (const StagePlan& stage : stages) {
    design.choices["model.features"].push_back(stage.features);
    design.choices["model.kernels"].push_back(stage.kernel);
    design.choices["model.strides"].push_back(stage.stride);
    if (stage.blocks > 0) design.choices["model.blocks"].push_back(stage.blocks);
    for (int axis = 0; axis < 3; ++axis) design.limits.multiple[axis] *= stage.stride[axis];
  }
  if (values.is_auto("model.direct_gradient")) design.choices["model.direct_gradient"] = true;
  design.limits.reference = memory_reference(keys, io.input.dimensions);
  design.limits.activation_size = [stages, outputs = io.voxel_outputs](const Int3& patch) {
    return activation_size(stages, patch, outputs);
  };
  return design;
}

std::string describe_unet(const Plan& plan, const RunSettings& /*settings*/) {
  return fmt::format("U-Net {}", fmt::join(std::views::transform(stages_of(plan), &StagePlan::features), "-"));
}

// The network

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

// With so few outputs, oneDNN's fp32 convolution takes over twice as long as a matrix product.
at::Tensor voxel_logits(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  if (!uses_cpu_kernels(x.device()) || x.scalar_type() != at::kFloat) return convolve(x, weight, bias, ones);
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
// label a patch, so a head that asks which classes are there starts from this, and learns a correction.
at::Tensor strongest_evidence(const at::Tensor& logits, bool softmax) {
  const at::Tensor values = logits.detach().to(at::kFloat);
  const at::Tensor probability = softmax ? values.softmax(1).slice(1, 1) : values.sigmoid();
  return probability.amax({2, 3, 4}).logit(/*eps=*/1e-6);
}

// nnU-Net's modules hold each layer twice, and its decoder holds the encoder too. A strict load wants every name.
std::vector<std::string> aliases_of(const std::string& name) {
  std::vector<std::string> aliases;
  for (const auto& [plain, other] : {std::pair(".conv.", ".all_modules.0."), std::pair(".norm.", ".all_modules.1.")}) {
    const std::size_t place = name.rfind(plain);
    if (place != std::string::npos) aliases.push_back(std::string(name).replace(place, std::strlen(plain), other));
  }
  if (!name.starts_with("encoder.")) return aliases;
  for (const std::string& alias : std::vector(aliases)) aliases.push_back("decoder." + alias);
  aliases.push_back("decoder." + name);
  return aliases;
}

// Only a name whose tensor equals that of the plain name is dropped.
TensorSet strip_aliases(const TensorSet& stored) {
  TensorSet plain = stored;
  for (const auto& [name, tensor] : stored.tensors) {
    for (const std::string& alias : aliases_of(name)) {
      const auto twin = plain.tensors.find(alias);
      if (twin != plain.tensors.end() && std::ranges::equal(twin->second.bytes, tensor.bytes))
        plain.tensors.erase(twin);
    }
  }
  return plain;
}

// nnU-Net's U-Net, plain or with a residual encoder, under its parameter names. For 2D images, its kernels have no z.
// Dropout drops whole channels.
class UNet final : public Network {
 public:
  explicit UNet(const NetworkSource& source);

  void initialize(Key key) override;
  NetworkOutput forward(const at::Tensor& images, SampleKeys keys) const override;
  TensorSet without_aliases(const TensorSet& stored) const override { return strip_aliases(stored); }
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
  bool has_decoder_;  // without voxel outputs, only the encoder and the head are left
  bool voxel_softmax_;
  HeadType head_;
  int dimensions_;
  double dropout_ = 0;
  CpuKernels kernels_;
  std::size_t supervised_levels_ = 1;
};

UNet::UNet(const NetworkSource& source)
    : Network(at::Device(source.device)),
      stages_(stages_of(source.plan)),
      has_decoder_(source.io.voxel_outputs > 0),
      voxel_softmax_(source.io.voxel_softmax),
      head_(source.io.head.target),
      dimensions_(source.io.input.dimensions) {
  const auto keys = read_keys<UNetKeys>(source.values);
  dropout_ = keys.dropout;
  // Fixed shards often have one sample each. Runs without them keep the kernels that they started with.
  const bool has_fixed_shards = source.values.contains("train.shards") && source.values.at("train.shards").is_number();
  kernels_ = {.direct_gradient = keys.direct_gradient, .avoids_im2col = has_fixed_shards};
  // As in nnU-Net, the coarsest of several outputs has no weight.
  if (keys.deep_supervision) supervised_levels_ = std::max<std::size_t>(stages_.size(), 3) - 2;
  add_encoder(std::ssize(source.io.input.channels));
  // The decoder's stages count from the bottom.
  const std::int64_t outputs = source.io.voxel_outputs;
  for (std::size_t up = 0; has_decoder_ && up + 1 < stages_.size(); ++up) {
    const StagePlan& below = stages_[stages_.size() - 1 - up];
    const StagePlan& here = stages_[stages_.size() - 2 - up];
    add(fmt::format("decoder.transpconvs.{}", up), kernel_shape(below.features, here.features, below.stride),
        here.features);
    add_stack(fmt::format("decoder.stages.{}", up), decoder_layers(), 2 * here.features, here);
    add(fmt::format("decoder.seg_layers.{}", up), kernel_shape(outputs, here.features, ones), outputs);
  }
  if (const auto classes = std::ssize(source.io.head.names); classes > 0) {
    std::int64_t features = 0;
    for (const StagePlan& stage : stages_) features += 2 * stage.features;
    add("classifier", {classes, features}, classes);
  }
}

bool UNet::is_head(std::string_view name) const {
  return name.starts_with(has_decoder_ ? "decoder.seg_layers." : "decoder.") || name.starts_with("classifier.");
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
    } else if (name.starts_with("decoder.seg_layers") && !voxel_softmax_) {
      std::ranges::fill(values, sigmoid_bias);
    }
    parameter.detach().copy_(borrow(values.data(), parameter.sizes(), at::kFloat));
  }
}

at::Tensor UNet::layer(const std::string& name, const at::Tensor& x, const Int3& stride, double slope) const {
  // The norm would subtract the convolution's bias again, so it is not added.
  const at::Tensor y = convolve_with(kernels_, x, weight(name + ".conv.weight"), stride);
  return norm_and_activate(y, weight(name + ".norm.weight"), weight(name + ".norm.bias"), slope);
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

NetworkOutput UNet::forward(const at::Tensor& images, SampleKeys keys) const {
  const Dropout dropout{.probability = keys.empty() ? 0 : dropout_, .keys = keys};
  const std::size_t resolutions = keys.empty() ? 1 : supervised_levels_;
  std::vector<at::Tensor> skips = encode(images.to(at::MemoryFormat::ChannelsLast3d), dropout);
  if (!has_decoder_) return {.voxel_logits = {}, .head_logits = classify(skips)};
  NetworkOutput output{.voxel_logits = std::vector<at::Tensor>(resolutions), .head_logits = classify(skips)};
  at::Tensor x = std::move(skips.back());
  skips.pop_back();
  for (std::size_t up = 0; !skips.empty(); ++up) {
    const std::size_t level = skips.size() - 1;
    const auto parameter = [&](const char* part, const char* kind) {
      return weight(fmt::format("decoder.{}.{}.{}", part, up, kind));
    };
    x = upsample_with(kernels_, x, parameter("transpconvs", "weight"), parameter("transpconvs", "bias"),
                      stages_[level + 1].stride);
    x = at::cat({x, skips.back()}, 1);
    skips.pop_back();
    x = stack(fmt::format("decoder.stages.{}", up), decoder_layers(), std::move(x), ones, dropout);
    if (level < resolutions) {
      output.voxel_logits[level] = voxel_logits(x, parameter("seg_layers", "weight"), parameter("seg_layers", "bias"));
    }
  }
  if (head_ == HeadType::multi_label)
    output.head_logits = output.head_logits + strongest_evidence(output.voxel_logits[0], voxel_softmax_);
  return output;
}

// Fine-tuning and export

// Each stage's first convolution shows its features and its kernel, and the decoder's way back up shows its stride.
Choices shape_of_unet(const ConfigValues& values, const TensorSet& weights, int dimensions) {
  const auto keys = read_keys<UNetKeys>(values);
  const auto kernel_named = [&](const std::string& layer) -> const TensorView* {
    const auto found = weights.tensors.find(layer + ".weight");
    return found != weights.tensors.end() && std::ssize(found->second.shape) == 2 + dimensions ? &found->second
                                                                                               : nullptr;
  };
  const auto sides_of = [&](const TensorView& kernel) {
    return Int3{kernel.shape.back(), kernel.shape[dimensions], dimensions == 3 ? kernel.shape[2] : 1};
  };
  std::vector<Int3> strides{ones};
  while (const TensorView* up = kernel_named(fmt::format("decoder.transpconvs.{}", strides.size() - 1))) {
    strides.insert(strides.begin() + 1, sides_of(*up));
  }
  if (keys.stage_count() || strides.size() == 1) return Choices::object();

  Choices choices;
  choices["model.strides"] = strides;
  for (std::size_t level = 0; level < strides.size(); ++level) {
    const TensorView* first = kernel_named(keys.is_residual() ? residual_block(level, 0) + ".conv1.conv"
                                                              : plain_stage(level) + ".convs.0.conv");
    if (first == nullptr) return Choices::object();
    choices["model.features"].push_back(first->shape[0]);
    choices["model.kernels"].push_back(sides_of(*first));
  }
  return choices;
}

Json export_unet(ModelFile& model, const NetworkIo& io) {
  if (io.voxel_outputs == 0) {
    throw Error(ExitCode::usage,
                "{}: classifies scans with a U-Net's encoder, for which Python has no class. Use trainer predict.",
                model.plan.source);
  }
  // nnU-Net has no place for the classification head.
  auto& tensors = model.weights.tensors;
  const auto dropped = std::erase_if(tensors, [](const auto& entry) { return entry.first.starts_with("classifier."); });
  if (dropped > 0) log::warn("the classification head is not exported; the run's own model keeps it");
  model.plan.head = {};
  model.weights = strip_aliases(model.weights);  // it may be an export already
  for (const auto& [name, tensor] : std::map(tensors)) {
    for (const std::string& alias : aliases_of(name)) tensors[alias] = tensor;
  }

  const std::vector<StagePlan> stages = stages_of(model.plan);
  const bool residual = stages[0].blocks > 0;
  Json arguments{
      {"input_channels", io.input.channels.size()}, {"num_classes", io.voxel_outputs}, {"n_stages", stages.size()}};
  for (const StagePlan& stage : stages) {
    arguments["features_per_stage"].push_back(stage.features);
    arguments["kernel_sizes"].push_back(in_tensor_order(stage.kernel, io.input.dimensions));
    arguments["strides"].push_back(in_tensor_order(stage.stride, io.input.dimensions));
    arguments[residual ? "n_blocks_per_stage" : "n_conv_per_stage"].push_back(residual ? stage.blocks : 2);
  }
  arguments.update({{"n_conv_per_stage_decoder", residual ? 1 : 2},
                    {"conv_bias", true},
                    {"norm_op_kwargs", {{"eps", 1e-5}, {"affine", true}}}});
  return {{"architecture", residual ? "ResidualEncoderUNet" : "PlainConvUNet"}, {"model_args", arguments}};
}

}  // namespace

Architecture unet_architecture() {
  return {.name = "unet",
          .has_voxel_outputs = true,
          .has_both_at_once = true,
          .keys = key_group<UNetKeys>(),
          .check = check_unet,
          .design = design_unet,
          .shape_of_weights = shape_of_unet,
          .build = [](const NetworkSource& source) { return std::make_shared<UNet>(source); },
          .export_model = export_unet,
          .describe = describe_unet};
}

}  // namespace trainer
