#pragma once

#include <array>
#include <string_view>

#include "base/json.h"

// What nnU-Net's plans files call the things that we have too.
namespace trainer::nnunet {

// In the order of our Normalization.
constexpr std::array<std::string_view, 5> normalization_schemes{
    "CTNormalization", "ZScoreNormalization", "NoNormalization", "RescaleTo01Normalization", "RGBTo01Normalization"};

// The keys of a configuration that say how a scan is preprocessed and its logits are resampled, with their defaults.
inline Json preprocessing_functions() {
  const auto arguments = [](int order) {
    return Json{{"is_seg", false}, {"order", order}, {"order_z", 0}, {"force_separate_z", nullptr}};
  };
  return {{"preprocessor_name", "DefaultPreprocessor"},
          {"resampling_fn_data", "resample_data_or_seg_to_shape"},
          {"resampling_fn_data_kwargs", arguments(3)},
          {"resampling_fn_probabilities", "resample_data_or_seg_to_shape"},
          {"resampling_fn_probabilities_kwargs", arguments(1)}};
}

// The arguments of a U-Net that choose its layers, with the values that ours has.
inline Json layer_arguments(int dimensions) {
  return {{"conv_op", fmt::format("torch.nn.modules.conv.Conv{}d", dimensions)},
          {"conv_bias", true},
          {"norm_op", fmt::format("torch.nn.modules.instancenorm.InstanceNorm{}d", dimensions)},
          {"norm_op_kwargs", {{"eps", 1e-5}, {"affine", true}}},
          {"dropout_op", nullptr},
          {"dropout_op_kwargs", nullptr},
          {"nonlin", "torch.nn.LeakyReLU"},
          {"nonlin_kwargs", {{"inplace", true}}}};
}

}  // namespace trainer::nnunet
