#include "checkpoint/python_config.h"

namespace trainer {
namespace {

template <class T>
Json in_tensor_order(const std::array<T, 3>& values, const Plan& plan) {
  return std::vector(values.rend() - plan.preprocessing.dimensions, values.rend());
}

Json timm_network(const Plan& plan) {
  const NetworkPlan& network = plan.network;
  Json arguments{{"img_size", plan.patch[0]}, {"embed_dim", network.width}};
  if (network.name != Architecture::swin_tiny) {
    arguments.update({{"depth", network.blocks[0]}, {"num_heads", network.heads}});
    return {{"architecture", name_of(network.name) + "_patch16_224"}, {"model_args", arguments}};
  }
  arguments["depths"] = network.blocks;
  for (std::size_t level = 0; level < network.blocks.size(); ++level) {
    arguments["num_heads"].push_back(network.heads << level);
  }
  return {{"architecture", "swin_tiny_patch4_window7_224"}, {"model_args", arguments}};
}

Json nnunet_network(const Plan& plan) {
  const bool residual = plan.stages[0].blocks > 0;
  Json arguments{{"input_channels", plan.preprocessing.channels.size()},
                 {"num_classes", plan.labeling.outputs()},
                 {"n_stages", plan.stages.size()}};
  for (const StagePlan& stage : plan.stages) {
    arguments["features_per_stage"].push_back(stage.features);
    arguments["kernel_sizes"].push_back(in_tensor_order(stage.kernel, plan));
    arguments["strides"].push_back(in_tensor_order(stage.stride, plan));
    arguments[residual ? "n_blocks_per_stage" : "n_conv_per_stage"].push_back(residual ? stage.blocks : 2);
  }
  arguments.update({{"n_conv_per_stage_decoder", residual ? 1 : 2},
                    {"conv_bias", true},
                    {"norm_op_kwargs", {{"eps", 1e-5}, {"affine", true}}}});
  return {{"architecture", residual ? "ResidualEncoderUNet" : "PlainConvUNet"}, {"model_args", arguments}};
}

Json picture_facts(const Plan& plan) {
  const double crop = plan.preprocessing.centre_crop;
  Json input{{"input_size", {3, plan.patch[1], plan.patch[0]}},
             {"interpolation", "bicubic"},
             {"crop_pct", crop > 0 ? crop : 1},
             {"crop_mode", crop > 0 ? "center" : "squash"},
             {"num_classes", plan.head.names.size()}};
  for (const ChannelPlan& channel : plan.preprocessing.channels) {
    input["mean"].push_back(channel.mean);
    input["std"].push_back(channel.deviation);
  }
  return {{"num_classes", plan.head.names.size()},
          {"label_names", plan.head.names},
          {"activation", plan.head.target == HeadTarget::whole_case ? "softmax" : "sigmoid"},
          {"pretrained_cfg", input}};
}

Json mask_facts(const Plan& plan) {
  const Labeling& labeling = plan.labeling;
  Json outputs = Json::array();
  if (labeling.activation == Activation::softmax) outputs.push_back({{"name", "background"}, {"value", 0}});
  for (const Target& target : labeling.targets) {
    outputs.push_back({{"name", target.name}, {"value", labeling.values[target.painted]}});
  }
  return {{"patch_size", in_tensor_order(plan.patch, plan)},
          {"spacing", in_tensor_order(plan.preprocessing.spacing, plan)},
          {"channels", plan.preprocessing.channels},
          {"activation", labeling.activation},
          {"outputs", outputs}};
}

}  // namespace

Json python_config(const Plan& plan) {
  Json config{{"architecture", name_of(plan.network.name)}};
  if (plan.network.name == Architecture::unet) {
    config = nnunet_network(plan);
  } else if (plan.network.name != Architecture::torchscript) {
    config = timm_network(plan);
  }
  config["axes"] =
      plan.preprocessing.dimensions == 2
          ? Json::array({"sample", "channel", "top to bottom", "left to right"})
          : Json::array({"sample", "channel", "inferior to superior", "posterior to anterior", "left to right"});
  config.update(plan.task == Task::classification ? picture_facts(plan) : mask_facts(plan));
  return config;
}

}  // namespace trainer
