#include "config/unused_keys.h"

#include "config/dataset_keys.h"
#include "config/resume.h"
#include "config/schema.h"

namespace trainer {
namespace {

// One that ends in a dot stands for its section.
using Keys = std::vector<std::string_view>;

bool is_among(const std::string& key, const Keys& keys) {
  return std::ranges::any_of(keys,
                             [&](auto each) { return each.ends_with('.') ? key.starts_with(each) : key == each; });
}

bool serves(const std::string& key, Task task) {
  if (is_among(key, {"pictures.", "augment.crop_range", "augment.aspect_range", "augment.colour_jitter",
                     "augment.mixup", "augment.label_smoothing"})) {
    return task == Task::classification;
  }
  const bool for_masks =
      is_among(key, {"augment.", "classification.", "data.weighting", "data.spacing", "data.normalization",
                     "data.window", "data.mean", "data.deviation", "data.foreground_share", "train.patch_size",
                     "train.memory_budget", "validation.largest_component", "validation.tolerance"});
  return task == Task::segmentation || !for_masks || key == "augment.mirror";
}

bool serves(const std::string& key, const ModelConfig& model) {
  if (!is_among(key, {"model.", "classification."}) || is_among(key, {"model.name", "model.path"})) return true;
  if (model.name == Architecture::torchscript) return false;
  if (key == "model.blocks") return model.name != Architecture::unet || model.encoder == Encoder::residual;
  return is_among(key, {"model.width", "model.heads", "model.drop_path"}) != (model.name == Architecture::unet);
}

}  // namespace

void refuse_unused_keys(const Config& config, Task task) {
  const std::string_view job = task == Task::segmentation ? "segmenting" : "classifying pictures";
  std::vector<std::string> faults;
  const auto note = [&](const std::string& key, std::string_view where) {
    faults.push_back(fmt::format("{} is set, but has no effect {}. Remove it.", key, where));
  };
  for (const Change& change : differences(Config(), config)) {
    if (!serves(change.key, task)) {
      note(change.key, fmt::format("when {}", job));
    } else if (!serves(change.key, config.model)) {
      note(change.key, change.key == "model.blocks" && config.model.name == Architecture::unet
                           ? "unless model.encoder is residual"
                           : "on " + name_of(config.model.name.value()));
    }
  }
  for (std::size_t i = 0; task == Task::classification && i < config.data.datasets.size(); ++i) {
    for (const auto& field : dataset_fields()) {
      if (!is_among(field.key, {"modality", "labels", "absent", "weight"})) continue;
      if (field.write(config.data.datasets[i]) == field.write(DatasetConfig())) continue;
      note(fmt::format("data.datasets[{}].{}", i, field.key), fmt::format("when {}", job));
    }
  }
  if (!faults.empty()) throw Error(ExitCode::bad_config, "{}", join(faults, "\n"));
}

}  // namespace trainer
