#include "dataset/layout.h"

#include <algorithm>
#include <map>

#include "base/file_system.h"
#include "base/retry.h"
#include "config/load.h"
#include "formats/scan.h"
#include "system/text.h"

namespace trainer {
namespace {

// Decathlon tables go from a number, as text, to a name.
std::map<int, std::string> numbered_names(const Json& json, const std::string& key, std::string_view example,
                                          const fs::path& file) {
  const auto refuse = [&] { return BadFile(file, "\"{}\" must go from numbers to names, such as {}.", key, example); };
  if (!json.contains(key) || !json[key].is_object() || json[key].empty()) throw refuse();
  std::map<int, std::string> names;
  for (const auto& [text, name] : json[key].items()) {
    const int number = parse_number<int>(text).value_or(-1);
    if (number < 0 || number > largest_label || !name.is_string() || !names.emplace(number, name).second)
      throw refuse();
  }
  return names;
}

CaseFiles read_entry(const Json& entry, const fs::path& file) {
  const auto path_at = [&](const char* key) {
    if (!entry.contains(key) || !entry[key].is_string()) {
      throw BadFile(file, "the training entry {} needs a path under \"{}\".", to_line(entry).substr(0, 200), key);
    }
    return (file.parent_path() / entry[key].get<std::string>()).lexically_normal();
  };
  CaseFiles files;
  files.image = path_at("image");
  files.label = path_at("label");
  files.id = scan_id(files.image).value_or(files.image.filename());
  return files;
}

Collection read_decathlon(const fs::path& folder) {
  const fs::path file = folder / "dataset.json";
  if (!is_present(folder)) {
    throw Error(ExitCode::bad_data, "{}: does not exist. Paths in a config are relative to the config file.{}", folder,
                mount_advice(folder));
  }
  if (!is_present(file)) {
    throw BadFile(folder, "has no dataset.json. Name the folder that holds dataset.json, imagesTr and labelsTr.");
  }
  const Json json = retry_read([&] { return read_json(file); });
  if (!json.contains("training") || !json["training"].is_array() || json["training"].empty()) {
    throw BadFile(file,
                  "lists no cases. The Decathlon layout needs \"training\": [{{\"image\": ..., \"label\": ...}}].");
  }

  Collection dataset;
  for (const auto& [index, name] : numbered_names(json, "modality", R"({"0": "CT"})", file)) {
    dataset.channel_names.emplace_back(trim(name));
  }
  auto labels = numbered_names(json, "labels", R"({"0": "background", "1": "liver"})", file);
  labels.try_emplace(0, "background");
  if (labels.size() < 2 || labels.size() > most_classes) {
    throw BadFile(file, "lists {} labels besides the background; there must be from 1 to {}.", labels.size() - 1,
                  most_classes - 1);
  }
  for (const auto& [value, name] : labels) dataset.classes.push_back({.value = value, .name = name});

  for (const Json& entry : json["training"]) dataset.cases.push_back(read_entry(entry, file));
  std::ranges::stable_sort(dataset.cases, {}, &CaseFiles::id);
  if (const auto twin = std::ranges::adjacent_find(dataset.cases, {}, &CaseFiles::id); twin != dataset.cases.end()) {
    throw BadFile(file, "lists two images named {}. Remove or rename one.", twin->id);
  }
  return dataset;
}

}  // namespace

Collection list_cases(const std::vector<DatasetConfig>& datasets) {
  Collection all;
  std::map<std::string, int> uses;
  for (int index = 0; index < std::ssize(datasets); ++index) {
    const fs::path& folder = datasets[index].path;
    Collection dataset = read_decathlon(folder);
    if (index == 0) {
      all.channel_names = dataset.channel_names;
      all.classes = dataset.classes;
    } else if (dataset.classes != all.classes || dataset.channel_names != all.channel_names) {
      throw BadFile(folder / "dataset.json",
                    "its labels or modalities differ from those of {}. Datasets that train "
                    "together must list the same.",
                    datasets[0].path);
    }
    std::string name = folder.filename();
    if (const int use = ++uses[name]; use > 1) name += fmt::format("-{}", use);
    for (CaseFiles& files : dataset.cases) {
      files.dataset = index;
      files.name = name + "/" + files.id;
      all.cases.push_back(std::move(files));
    }
  }
  return all;
}

}  // namespace trainer
