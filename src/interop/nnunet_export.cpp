#include "interop/nnunet_export.h"

#include <ATen/core/ivalue.h>
#include <ATen/ops/zeros.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <algorithm>

#include "base/log.h"
#include "device/tensors.h"
#include "inference/ensemble.h"
#include "interop/nnunet_names.h"
#include "task/segmentation/planning.h"
#include "task/segmentation/postprocessing.h"

namespace trainer {
namespace {

std::vector<int> values_of(const Target& target, const Labeling& labeling) {
  std::vector<int> values;
  values.reserve(target.classes.size());
  for (const int index : target.classes) values.push_back(labeling.values[index]);
  return values;
}

Json dataset_json(const SegmentationPlan& plan) {
  const Labeling& labeling = plan.labeling;
  Json dataset;
  for (int c = 0; const ChannelPlan& channel : plan.preprocessing.channels)
    dataset["channel_names"][std::to_string(c++)] = channel.name;
  Json labels{{"background", 0}};
  if (labeling.activation == Activation::softmax) {
    for (int value = 1; value <= std::ranges::max(labeling.values); ++value) {
      const auto target =
          std::ranges::find(labeling.targets, value, [&](const Target& each) { return labeling.values[each.painted]; });
      labels[target == labeling.targets.end() ? fmt::format("unused label {}", value) : target->name] = value;
    }
  } else {
    // nnU-Net applies sigmoids only if some label lists two values, which may be the same one.
    const bool all_single =
        std::ranges::all_of(labeling.targets, [](const Target& each) { return each.classes.size() == 1; });
    for (const Target& target : labeling.targets) {
      std::vector<int> values = values_of(target, labeling);
      if (all_single) values.resize(2, values[0]);
      labels[target.name] = values;
      dataset["regions_class_order"].push_back(labeling.values[target.painted]);
    }
  }
  dataset.update({{"labels", labels},
                  {"numTraining", 0},
                  {"file_ending", plan.preprocessing.dimensions == 2 ? ".png" : ".nii.gz"}});
  return dataset;
}

Json architecture_json(const Json& network, int dimensions) {
  Json arguments = network.at("model_args");
  arguments.erase("input_channels");
  arguments.erase("num_classes");
  arguments.update(nnunet::layer_arguments(dimensions));
  return {{"network_class_name",
           "dynamic_network_architectures.architectures.unet." + network.at("architecture").get<std::string>()},
          {"arch_kwargs", arguments},
          {"_kw_requires_import", {"conv_op", "norm_op", "dropout_op", "nonlin"}}};
}

const char* reader_for(const Preprocessing& data) {
  if (data.dimensions == 2) return "NaturalImage2DIO";
  return data.orientation == AxisOrder::ras || data.file_axes == "RAS" ? "NibabelIOWithReorient" : "SimpleITKIO";
}

Json plans_json(const SegmentationPlan& plan, const Json& network, const std::string& name) {
  const Preprocessing input = network_input(plan.preprocessing);
  Json configuration{{"data_identifier", "nnUNetPlans_" + name},
                     {"batch_size", 2},
                     {"batch_dice", false},
                     {"patch_size", in_tensor_order(plan.patch, input.dimensions)},
                     {"spacing", in_tensor_order(input.spacing, input.dimensions)}};
  Json intensities;
  for (int c = 0; const ChannelPlan& channel : input.channels) {
    configuration["normalization_schemes"].push_back(
        nnunet::normalization_schemes.at(static_cast<std::size_t>(channel.normalization)));
    configuration["use_mask_for_norm"].push_back(input.crop == Crop::nonzero &&
                                                 channel.normalization == Normalization::zscore);
    intensities[std::to_string(c++)] = {{"mean", channel.mean},
                                        {"std", channel.deviation},
                                        {"percentile_00_5", channel.low},
                                        {"percentile_99_5", channel.high}};
  }
  configuration.update(nnunet::preprocessing_functions());
  configuration["resampling_fn_seg"] = configuration["resampling_fn_probabilities"];
  configuration["resampling_fn_seg_kwargs"] = Json(configuration["resampling_fn_probabilities_kwargs"]);
  configuration["resampling_fn_seg_kwargs"]["is_seg"] = true;
  configuration["architecture"] = architecture_json(network, input.dimensions);

  // nnU-Net counts a scan's axes from z, and a 2D network takes slices along the first.
  const Int3 forward = tensor_order(to_network_axes(Int3{2, 1, 0}, input.slice_axis));
  Int3 backward{};
  for (int axis = 0; axis < 3; ++axis) backward[forward[axis]] = axis;
  return {{"dataset_name", "Dataset000_Exported"},
          {"plans_name", "nnUNetPlans"},
          {"original_median_spacing_after_transp", in_tensor_order(input.spacing, 3)},
          {"image_reader_writer", reader_for(plan.preprocessing)},
          {"transpose_forward", forward},
          {"transpose_backward", backward},
          {"configurations", {{name, configuration}}},
          {"experiment_planner_used", "ExperimentPlanner"},
          {"label_manager", "LabelManager"},
          {"foreground_intensity_properties_per_channel", intensities}};
}

// nnU-Net writes the number of the likeliest output as the label. So each output moves to its label's value, and those
// in between get a logit that never wins, but that still fits its fp16 sums.
at::Tensor at_label_values(const at::Tensor& rows, const std::vector<int>& values) {
  constexpr float never = -100;
  std::vector<std::int64_t> shape = rows.sizes().vec();
  shape[0] = std::ranges::max(values) + 1;
  at::Tensor spread = at::zeros(shape, rows.options());
  if (rows.dim() == 1) spread.fill_(never);
  for (std::int64_t row = 0; const int value : values) spread[value].copy_(rows[row++]);
  return spread;
}

std::string checkpoint_file(const TensorSet& weights, const SegmentationPlan& plan, const std::string& configuration) {
  const auto new_dict = [] { return c10::impl::GenericDict(c10::StringType::get(), c10::AnyType::get()); };
  auto state = new_dict();
  std::map<const std::byte*, at::Tensor> distinct;  // so that aliases share one storage in the file
  for (const auto& [name, view] : weights.tensors) {
    at::Tensor& tensor = distinct[view.bytes.data()];
    if (!tensor.defined()) tensor = to_tensor(view);
    const bool is_softmax = name.starts_with("decoder.seg_layers.") && plan.labeling.activation == Activation::softmax;
    state.insert(name, is_softmax ? at_label_values(tensor, plan.labeling.values) : tensor);
  }
  std::vector<c10::IValue> mirrored;
  mirrored.reserve(plan.mirror_axes.size());
  for (const int axis : plan.mirror_axes)
    mirrored.emplace_back(network_input(plan.preprocessing).dimensions - 1 - axis);
  auto arguments = new_dict();
  arguments.insert("configuration", configuration);
  auto checkpoint = new_dict();
  checkpoint.insert("network_weights", state);
  checkpoint.insert("init_args", arguments);
  checkpoint.insert("trainer_name", "nnUNetTrainer");
  checkpoint.insert("inference_allowed_mirroring_axes",
                    mirrored.empty() ? c10::IValue() : c10::IValue(c10::ivalue::Tuple::create(mirrored)));
  const std::vector<char> file = torch::jit::pickle_save(checkpoint);
  return {file.begin(), file.end()};
}

// For nnUNetv2_apply_postprocessing: a list of functions and a list of their arguments, in pickle's text protocol.
std::string postprocessing_file(const SegmentationPlan& plan) {
  std::string functions;
  std::string arguments;
  for (const Cleanup& step : cleanups_of(plan, plan.labeling)) {
    if (std::isfinite(step.least_volume)) continue;
    functions +=
        "cnnunetv2.postprocessing.remove_connected_components\nremove_all_but_largest_component_from_segmentation\n";
    arguments += fmt::format("(Vlabels_or_regions\n(I{}\ntd",
                             fmt::join(values_of(plan.labeling.targets[step.target], plan.labeling), "\nI"));
  }
  return fmt::format("(({}l({}lt.", functions, arguments);
}

// Why nnU-Net would give other masks, before postprocessing.
std::vector<std::string> find_differences(const SegmentationPlan& plan) {
  const Preprocessing& data = plan.preprocessing;
  std::vector<std::string> causes;
  if (data.crop == Crop::body) {
    causes.emplace_back(
        "nnU-Net cannot crop to the body, so its windows would lie elsewhere, and hold more air than the network has "
        "seen. It also never pads a small scan with air. For the same masks, train with data.crop at nonzero_box.");
  }
  const auto is_ct = [](const ChannelPlan& channel) { return channel.normalization == Normalization::ct; };
  if (data.crop == Crop::none && !std::ranges::all_of(data.channels, is_ct)) {  // a CT has no border of zeros
    causes.emplace_back(
        "nnU-Net cuts off any border of zeros, and this model does not. For the same masks, train with data.crop at "
        "nonzero_box.");
  }
  if (plan.labeling.activation == Activation::sigmoid) {
    causes.emplace_back(
        "nnU-Net cannot choose the likeliest of several sigmoids, which this model has because its labels were "
        "partial. It would paint each class where its probability is over 0.5.");
  }
  return causes;
}

bool has_nnunets_postprocessing(const SegmentationPlan& plan) {
  return std::ranges::any_of(cleanups_of(plan, plan.labeling),
                             [](const Cleanup& step) { return std::isinf(step.least_volume); });
}

void review_differences(const SegmentationPlan& plan, bool force) {
  const std::vector<std::string> causes = find_differences(plan);
  if (!causes.empty() && !force) {
    throw Error(ExitCode::bad_data,
                "{}: would give other masks in nnU-Net.\n  {}\nTo export it all the same, pass --force.", plan.source,
                fmt::join(causes, "\n  "));
  }
  for (const std::string& cause : causes) log::warn("{}", cause);
  if (const Preprocessing& data = plan.preprocessing; data.orientation == AxisOrder::file && data.file_axes != "RAS") {
    log::warn(
        "nnU-Net takes each file's axes as they are stored, so its scans need the orientation of the training data{}",
        data.file_axes.empty() ? "" : ", which is " + data.file_axes);
  }
  if (has_nnunets_postprocessing(plan)) {
    log::warn(
        "nnU-Net does not postprocess as it predicts. For the same masks, run nnUNetv2_apply_postprocessing with this "
        "folder's postprocessing.pkl afterwards.");
  } else if (!plan.postprocessing.empty()) {
    log::info(
        "nnU-Net cannot remove components by their size or probability, so its masks are those from before "
        "postprocessing");
  }
  if (!plan.mirror_axes.empty() && !plan.uses_tta())
    log::info("nnU-Net uses test-time augmentation unless it gets --disable_tta; trainer does with --tta");
}

}  // namespace

ExportedFiles export_to_nnunet(const std::vector<ModelFile>& folds, bool force) {
  ModelFile model = folds.at(0);
  for (const ModelFile& fold : folds) model.plan = common_plan(model.plan, fold.plan);
  if (model.plan.architecture != "unet" || model.plan.task != "segmentation") {
    throw Error(ExitCode::usage,
                "{}: its network is {}, and nnU-Net runs only U-Nets that segment. Export it without --format nnunet.",
                model.plan.source, model.plan.architecture);
  }
  const SegmentationPlan plan = segmentation_plan(model.plan);
  constexpr int most_outputs = 256;
  if (plan.labeling.activation == Activation::softmax && std::ranges::max(plan.labeling.values) >= most_outputs) {
    throw Error(ExitCode::usage,
                "{}: writes the label {}, and nnU-Net needs an output for each value up to the largest. Train with "
                "labels under {}.",
                plan.source, std::ranges::max(plan.labeling.values), most_outputs);
  }
  const Json network = architecture_of(plan).export_model(model, segmentation_io(plan));
  review_differences(plan, force);
  const std::string configuration = network_input(plan.preprocessing).dimensions == 2 ? "2d" : "3d_fullres";
  ExportedFiles files;
  files.emplace_back("plans.json", to_pretty(plans_json(plan, network, configuration)));
  files.emplace_back("dataset.json", to_pretty(dataset_json(plan)));
  if (has_nnunets_postprocessing(plan)) files.emplace_back("postprocessing.pkl", postprocessing_file(plan));
  for (std::size_t number = 0; number < folds.size(); ++number) {
    if (number > 0) architecture_of(plan).export_model(model = folds[number], segmentation_io(plan));
    files.emplace_back(fmt::format("fold_{}/checkpoint_final.pth", number),
                       checkpoint_file(model.weights, plan, configuration));
  }
  return files;
}

}  // namespace trainer
