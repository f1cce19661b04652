#include "config/dataset_keys.h"

namespace trainer {
namespace {

codec::Codec<LabelMap> label_map() {
  return {"a table from labels to class names, such as {1: kidney, 2: tumour, cyst: background}",
          [](const Node& node) -> std::optional<LabelMap> {
            if (node.kind != Node::Kind::map) return std::nullopt;
            LabelMap labels;
            for (const Node& child : node.children) {
              const std::string name(child.text == "0" ? "background" : trim(child.text));
              if (name.empty() || parse_number<double>(name)) return std::nullopt;
              labels[child.key] = name;
            }
            return labels;
          }};
}

DatasetConfig read_dataset(const Node& entry, const std::string& key) {
  if (entry.kind != Node::Kind::map) refuse_value(entry, key, "{path: FOLDER}");
  std::vector<std::string> names;
  for (const auto& field : dataset_fields()) names.push_back(field.key);
  DatasetConfig dataset;
  for (const Node& child : entry.children) {
    const auto field = std::ranges::find(dataset_fields(), child.key, &FieldOf<DatasetConfig>::key);
    if (field == dataset_fields().end()) {
      const auto close = nearest(child.key, names);
      throw Error(ExitCode::bad_config, "{}: {}.{} is not a key. {}", child.origin, key, child.key,
                  close ? fmt::format("Did you mean {}.{}?", key, *close)
                        : fmt::format("The keys here are {}.", join(names, ", ")));
    }
    field->read(dataset, child, key + "." + child.key);
  }
  if (dataset.path.empty()) refuse_value(entry, key, "{path: FOLDER}");
  return dataset;
}

}  // namespace

const std::vector<FieldOf<DatasetConfig>>& dataset_fields() {
  using namespace codec;
  // A path may change: a resume compares what it leads to.
  static const std::vector fields{
      TRAINER_FIELD(DatasetConfig, path, text<fs::path>("a folder, or a datalist's JSON file"), accept),
      TRAINER_FIELD(DatasetConfig, base, or_auto(text<fs::path>("a folder")), accept),
      TRAINER_FIELD(DatasetConfig, table, or_none(text<fs::path>("a CSV file")), accept),
      TRAINER_FIELD(DatasetConfig, modality, or_auto(names()), refuse),
      TRAINER_FIELD(DatasetConfig, labels, or_auto(label_map()), refuse),
      TRAINER_FIELD(DatasetConfig, absent, names(), refuse),
      TRAINER_FIELD(DatasetConfig, weight, or_auto(real(1e-6, 1e6)), refuse),
      TRAINER_FIELD(DatasetConfig, group_by, or_none(text<std::string>("the name of a field")), refuse),
      TRAINER_FIELD(DatasetConfig, group_pattern, or_none(text<std::string>("a regular expression")), refuse),
  };
  return fields;
}

void read_datasets(Config& config, const Node& list, const std::string& key) {
  if (list.kind != Node::Kind::list) refuse_value(list, key, "a list such as [{path: Task04_Hippocampus}]");
  for (const Node& entry : list.children) {
    config.data.datasets.push_back(read_dataset(entry, fmt::format("{}[{}]", key, config.data.datasets.size())));
  }
}

Json write_datasets(const Config& config) {
  Json list = Json::array();
  for (const DatasetConfig& dataset : config.data.datasets) {
    Json& entry = list.emplace_back();
    for (const auto& field : dataset_fields()) entry[field.key] = field.write(dataset);
  }
  return list;
}

}  // namespace trainer
