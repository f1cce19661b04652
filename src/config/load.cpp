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

  const fs::path base = fs::absolute(file).parent_path();
  config.output = resolve(base, config.output);
  for (auto& dataset : config.data.datasets) dataset.path = resolve(base, dataset.path);
  if (config.data.cache) config.data.cache = resolve(base, *config.data.cache);
  if (config.init_from) config.init_from = resolve(base, *config.init_from);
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
