#include "interop/nnunet_model.h"

#include <algorithm>
#include <set>

#include "base/file_system.h"
#include "base/log.h"
#include "config/labeling.h"
#include "device/tensors.h"
#include "image/volume.h"
#include "interop/nnunet_plans.h"
#include "interop/torch_file.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr std::int64_t steps_in_epoch = 250;

bool is_fold(const fs::path& path) { return path.filename().native().starts_with("fold_") && fs::is_directory(path); }

// Without a trailing slash or dots. A link is not followed, since its folder is where the other files are.
fs::path plain_path(const fs::path& path) { return (fs::absolute(path) / "").lexically_normal().parent_path(); }

std::vector<int> values_in(const Json& given) {
  std::vector<int> values;
  for (const Json& value : given) {  // a number iterates over itself
    values.push_back(value.is_string() ? parse_number<int>(value.get<std::string>()).value_or(-1) : value.get<int>());
  }
  return values;
}

Labeling read_labeling(const Json& dataset, const fs::path& path) {
  std::vector<std::pair<std::string, std::vector<int>>> named;
  std::set<int> values{0};
  bool has_regions = false;
  for (const auto& [name, given] : dataset.at("labels").items()) {
    const std::vector<int> own = values_in(given);
    if (name == "ignore" || std::ranges::count(own, 0) == std::ssize(own)) continue;
    named.emplace_back(name, own);
    values.insert(own.begin(), own.end());
    has_regions = has_regions || own.size() > 1;
  }
  if (!has_regions) std::ranges::stable_sort(named, {}, [](const auto& entry) { return entry.second; });
  std::vector<int> painted;
  for (const auto& [name, own] : named) painted.push_back(own[0]);
  if (has_regions) painted = values_in(dataset.at("regions_class_order"));
  values.insert(painted.begin(), painted.end());
  // Without regions, nnU-Net writes the number of the likeliest output.
  const bool is_consecutive = values.size() == named.size() + 1 && std::cmp_equal(*values.rbegin(), named.size());
  if (named.empty() || painted.size() != named.size() || *values.begin() < 0 || *values.rbegin() > largest_label ||
      values.size() > most_classes || (!has_regions && !is_consecutive)) {
    throw BadFile(
        path,
        R"("labels" must count from 0 to at most {}, or be regions with a value each in "regions_class_order". Restore the original.)",
        most_classes - 1);
  }

  Labeling labeling;
  labeling.values.assign(values.begin(), values.end());
  labeling.activation = has_regions ? Activation::regions : Activation::softmax;
  const auto class_of = [&](int value) { return static_cast<int>(std::distance(values.begin(), values.find(value))); };
  for (std::size_t i = 0; i < named.size(); ++i) {
    Target& target = labeling.targets.emplace_back(named[i].first, class_of(painted[i]));
    for (const int value : std::set(named[i].second.begin(), named[i].second.end()))
      target.classes.push_back(class_of(value));
  }
  return labeling;
}

void read_dataset_json(const fs::path& path, Plan& plan) {
  if (!is_present(path)) throw BadFile(path, "is missing. Copy it from the nnU-Net model's folder, with plans.json.");
  try {
    const Json dataset = read_json(path);
    plan.parts["labeling"] = read_labeling(dataset, path);
    const Json& names = dataset.at(dataset.contains("modality") ? "modality" : "channel_names");
    for (std::size_t c = 0; ChannelPlan& channel : plan.preprocessing.channels)
      channel.name = names.at(std::to_string(c++));
  } catch (const Json::exception& error) {
    throw BadFile(path, "is not this model's dataset.json: {}. Restore the original.", error.what());
  }
}

// A trainer class can build any network, whatever the plans say. Its weights' names give most of them away.
void require_unet_weights(const TensorSet& weights, std::string_view trainer, const fs::path& path) {
  for (const auto& [name, tensor] : weights.tensors) {
    const bool in_unet = name.starts_with("encoder.") || name.starts_with("decoder.");
    if (in_unet && (name.ends_with(".weight") || name.ends_with(".bias"))) continue;
    throw BadFile(path,
                  "its trainer, {:?}, built a custom network with the tensor {:?}, which is not supported. Use nnU-Net "
                  "itself for this model.",
                  trainer, name);
  }
}

// From nnU-Net's axes to ours; see NnUNetPlan.
void transpose_kernels(ModelFile& model, const std::vector<int>& axes) {
  std::vector<std::int64_t> order{0, 1};
  for (auto axis = std::ssize(axes) - 1; axis >= 0; --axis)
    order.push_back(2 + (std::ranges::find(axes, axis) - axes.begin()));
  if (std::ranges::is_sorted(order)) return;
  std::map<const std::byte*, at::Tensor> distinct;  // aliases share their memory
  NamedTensors tensors;
  for (const auto& [name, view] : model.weights.tensors) {
    at::Tensor& tensor = distinct[view.bytes.data()];
    if (!tensor.defined())
      tensor = view.shape.size() == order.size() ? to_tensor(view).permute(order).contiguous() : to_tensor(view);
    tensors[name] = tensor;
  }
  const auto owner = std::make_shared<std::vector<at::Tensor>>();
  add_views(model.weights, "", tensors, *owner);
  model.owner = owner;
}

}  // namespace

bool is_nnunet_model(const fs::path& path) {
  fs::path folder = plain_path(path);
  if (!is_present(folder)) return false;
  if (!fs::is_directory(folder)) {
    return folder.extension() == ".pth" && is_fold(folder.parent_path()) &&
           is_present(folder.parent_path().parent_path() / "plans.json");
  }
  if (is_present(folder / "manifest.json") || is_present(folder / "model.safetensors")) return false;
  if (is_fold(folder)) folder = folder.parent_path();
  if (is_present(folder / "plans.json")) return true;
  if (is_present(folder / "plans.pkl"))
    throw BadFile(folder, "holds a model of nnU-Net v1, which is not supported. Use one of nnU-Net v2.");
  std::vector<std::string> below;
  for (const fs::path& entry : list_folder(folder)) {
    if (std::error_code ignored; fs::exists(entry / "plans.json", ignored)) below.push_back(entry.filename());
    if (is_fold(entry) && is_present(entry / "checkpoint_final.pth")) {
      throw BadFile(folder / "plans.json", "is missing. Copy it from the nnU-Net model's folder, with dataset.json.");
    }
  }
  if (!below.empty())
    throw BadFile(folder, "holds nnU-Net's models in folders of their own. Name one of {}.", join(below, ", "));
  return false;
}

std::vector<fs::path> nnunet_checkpoints(const fs::path& given, bool best) {
  const fs::path path = plain_path(given);
  if (!fs::is_directory(path)) {
    if (best) throw Error(ExitCode::usage, "--best chooses within a model's folder, but --run names a file.");
    return {path};
  }
  const std::string name = best ? "checkpoint_best.pth" : "checkpoint_final.pth";
  std::vector<fs::path> checkpoints;
  std::vector<fs::path> unfinished;
  for (const fs::path& fold : is_fold(path) ? std::vector{path} : list_folder(path)) {
    if (!is_fold(fold)) continue;
    if (!is_present(fold / name)) {
      if (fold.filename() != "fold_all" && fold != path) unfinished.push_back(fold);
    } else if (fold.filename() == "fold_all" && !checkpoints.empty()) {
      log::info("{} does not join the numbered folds; name that folder to use it", fold);
    } else {
      checkpoints.push_back(fold / name);
    }
  }
  if (!checkpoints.empty() && !unfinished.empty()) {
    throw BadFile(
        unfinished[0],
        "has no {}, so the ensemble would lack it. Finish its training, or name the folds to use, such as {}.", name,
        checkpoints[0].parent_path());
  }
  if (!checkpoints.empty()) return checkpoints;
  throw BadFile(path, "has no fold with a {}. Finish its training, or name another checkpoint's file.", name);
}

fs::path nnunet_checkpoint_for(const fs::path& path, std::optional<int> fold) {
  const std::string wanted = fold ? fmt::format("fold_{}", *fold) : "fold_all";
  if (fs::path own = plain_path(path) / wanted / "checkpoint_final.pth"; fs::is_directory(path) && is_present(own))
    return own;
  fs::path first = nnunet_checkpoints(path, /*best=*/false)[0];
  if (fold && first.parent_path().filename() != wanted) {
    log::warn(
        "{}: is not of {}. If it learnt from this dataset, it has seen this run's validation cases, and their Dice "
        "will be too high.",
        first, wanted);
  }
  return first;
}

ModelFile read_nnunet_model(const fs::path& checkpoint) {
  const TorchFile file(checkpoint);
  const auto field = [&](const Pickle::Value& dict, const char* key) -> const Pickle::Value& {
    if (const Pickle::Value* value = dict.find(key)) return *value;
    throw BadFile(checkpoint, "has no {}, so nnU-Net v2 did not write it. Restore the original.", key);
  };
  const fs::path folder = checkpoint.parent_path().parent_path();
  constexpr std::size_t longest_name = 200;
  const std::string configuration(field(field(file.root(), "init_args"), "configuration").text.substr(0, longest_name));
  const std::string_view trainer = field(file.root(), "trainer_name").text.substr(0, longest_name);
  const NnUNetPlan plans = read_nnunet_plans(folder / "plans.json", configuration);

  ModelFile model = file.read_tensors(field(file.root(), "network_weights"));
  require_unet_weights(model.weights, trainer, checkpoint);
  transpose_kernels(model, plans.axes);
  model.inherited_keys = plans.keys;
  model.plan = plans.plan;
  model.plan.source = checkpoint;
  read_dataset_json(folder / "dataset.json", model.plan);
  if (const auto* epoch = file.root().find("current_epoch"))
    model.step = steps_in_epoch * std::clamp<std::int64_t>(epoch->number, 0, INT32_MAX);
  std::set<int> mirrored;
  if (const auto* axes = file.root().find("inference_allowed_mirroring_axes")) {
    for (const Pickle::Value* axis : axes->items) {
      if (axis->kind != Pickle::Kind::integer || axis->number < 0 || axis->number >= std::ssize(plans.axes)) {
        throw BadFile(checkpoint, "allows mirroring along an axis that {} does not have. Restore the original.",
                      configuration);
      }
      mirrored.insert(plans.axes[axis->number]);
    }
  }
  model.plan.mirror_axes.assign(mirrored.begin(), mirrored.end());
  log::info("{}: is nnU-Net's {}, trained by {:?}", checkpoint, configuration, trainer);
  return model;
}

}  // namespace trainer
