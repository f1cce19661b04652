#include "config/load.h"

#include <algorithm>

#include "base/read_file.h"
#include "config/schema.h"
#include "system/posix.h"
#include "system/text.h"
#include "system/topology.h"

namespace trainer {
namespace {

constexpr std::int64_t largest_config = 1 << 20;

std::string read_text(const fs::path& file) {
  try {
    return read_file(file, largest_config);
  } catch (const IoError& error) {
    const bool missing = error.error_number() == ENOENT;
    throw Error(ExitCode::bad_config, "{} {}{}", error.what(),
                missing ? "Check the path after --config." : "Let this user read it.",
                missing ? mount_advice(file) : "");
  } catch (const BadFile& error) {
    throw Error(ExitCode::bad_config, "{}", error.what());
  }
}

// Where a key that is set was written.
std::string origin_of(const Node& root, std::string_view key) {
  const Node* node = &root;
  for (const auto part : split(key, '.')) node = &*std::ranges::find(node->children, part, &Node::key);
  return node->origin;
}

bool means_off(const std::string& word) {
  return std::ranges::count(std::array{"off", "no", "false", "none"}, lower_case(word)) > 0;
}

[[noreturn]] void refuse(const Node& root, std::string_view key, std::string_view cause) {
  throw Error(ExitCode::bad_config, "{}: {} {}", origin_of(root, key), key, cause);
}

void check_data(const DataConfig& data, const Node& root) {
  const auto weighted = std::ranges::count_if(data.datasets, [](const auto& each) { return each.weight.has_value(); });
  if (weighted > 0 && weighted < std::ssize(data.datasets)) {
    refuse(root, "data.datasets", "gives only some datasets a weight. Give one to each, or use data.weighting.");
  }
  if (weighted > 0 && data.weighting)
    refuse(root, "data.weighting", "replaces the datasets' weights. Keep one of them.");
  if (data.window && data.window->front() == data.window->back()) {
    refuse(root, "data.window", "has no width. Give its low and high end, such as [-80, 300].");
  }
}

void check_model(const Config& config, const Node& root) {
  const ModelConfig& model = config.model;
  if (model.name == Architecture::torchscript && !model.path) {
    refuse(root, "model.name", "is torchscript, so model.path must name the file that torch.jit.save wrote.");
  }
  if (model.name != Architecture::torchscript && model.path) {
    refuse(root, "model.path", "is for a scripted network. Set model.name to torchscript; for weights, use init_from.");
  }
  const auto has_even_side = [](const Int3& kernel) {
    return std::ranges::any_of(kernel, [](auto side) { return side > 0 && side % 2 == 0; });
  };
  if (model.kernels && std::ranges::any_of(*model.kernels, has_even_side)) {
    refuse(root, "model.kernels", "has an even size; expected 1, 3, 5 or 7.");
  }
  if (model.strides && std::ranges::max(model.strides->front()) > 1) {
    refuse(root, "model.strides", "must start with [1, 1, 1], since the first stage has the patch's resolution.");
  }
  std::optional<std::size_t> stages;
  const auto count = [&](std::string_view key, const auto& list) {
    if (!list) return;
    if (stages.value_or(list->size()) != list->size()) {
      refuse(root, key,
             fmt::format("has {} stages; expected {}, as in the model's other lists.", list->size(), *stages));
    }
    stages = list->size();
  };
  count("model.features", model.features);
  count("model.blocks", model.blocks);
  count("model.kernels", model.kernels);
  count("model.strides", model.strides);

  const ClassificationConfig& head = config.classification;
  if (head.target == HeadTarget::whole_case && !head.field) {
    refuse(root, "classification.target", "is case, so classification.field must name the label, such as malignant.");
  }
  if (head.target != HeadTarget::whole_case && head.field) {
    refuse(root, "classification.field", "would not be used. Set classification.target to case, or remove it.");
  }
}

void check_combinations(const Config& config, const Node& root, const fs::path& file) {
  if (config.output.empty()) {
    throw Error(ExitCode::bad_config, "{}: output is missing. Add a line such as: output: runs/first", file);
  }
  if (config.data.datasets.empty()) {
    throw Error(ExitCode::bad_config, "{}: no dataset is named. Add a line such as: data: {{datasets: [{{path: {}}}]}}",
                file, "Task04_Hippocampus");
  }
  if (config.data.cache && means_off(*config.data.cache)) {
    throw Error(ExitCode::bad_config,
                "{}: training reads from data.cache, so it cannot be off; expected auto or a folder.",
                origin_of(root, "data.cache"));
  }
  const TrainConfig& train = config.train;
  if (train.steps && train.epochs) {
    throw Error(ExitCode::bad_config, "{}: train.epochs replaces train.steps, which is set at {}. Keep one of them.",
                origin_of(root, "train.epochs"), origin_of(root, "train.steps"));
  }
  if (train.batch_size && train.accumulate > *train.batch_size) {
    throw Error(ExitCode::bad_config, "{}: train.accumulate divides train.batch_size; expected at most {}.",
                origin_of(root, "train.accumulate"), *train.batch_size);
  }
}

fs::path resolve(const fs::path& base, const fs::path& path) {
  const auto home = environment_variable("HOME");
  const fs::path joined =
      home && path.native().starts_with("~/") ? fs::path(*home + path.native().substr(1)) : base / path;
  // Links are followed first: "link/.." is the parent of the link's target.
  std::error_code error;
  fs::path result = fs::weakly_canonical(joined, error);
  if (error) result = joined;
  return result.has_filename() ? result : result.parent_path();
}

}  // namespace

Config load_config(const fs::path& file, const std::vector<std::string>& assignments) {
  Node root = parse_tree(read_text(file), file.string());
  for (const auto& assignment : assignments) assign(root, assignment);
  Config config = read_config(root);
  check_combinations(config, root, file);
  check_data(config.data, root);
  check_model(config, root);

  const fs::path base = fs::absolute(file).parent_path();
  config.output = resolve(base, config.output);
  for (DatasetConfig& dataset : config.data.datasets) {
    dataset.path = resolve(base, dataset.path);
    if (dataset.base) dataset.base = resolve(base, *dataset.base);
    if (dataset.table) dataset.table = resolve(base, *dataset.table);
  }
  if (config.data.cache) config.data.cache = resolve(base, *config.data.cache);
  if (config.init_from) config.init_from = resolve(base, *config.init_from);
  if (config.model.path) config.model.path = resolve(base, *config.model.path);
  auto& staging = config.checkpoint.staging;
  if (means_off(staging)) staging = "off";
  if (staging != "auto" && staging != "off") staging = resolve(base, staging).string();
  return config;
}

std::string mount_advice(const fs::path& missing) {
  if (!in_container()) return "";
  const fs::path absolute = fs::absolute(missing).lexically_normal();
  const fs::path here = fs::current_path();
  if (absolute.native().starts_with(here.native() + "/")) {
    return fmt::format(" This is a container, which sees only what is mounted: add -v \"$PWD:{}\" to docker run.",
                       here);
  }
  const fs::path folder = absolute.has_extension() ? absolute.parent_path() : absolute;
  return fmt::format(" This is a container, which sees only what is mounted: add -v \"HOST_FOLDER:{}\" to docker run.",
                     folder);
}

}  // namespace trainer
