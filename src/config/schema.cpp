#include "config/schema.h"

namespace trainer {
namespace {

// The keys and sections directly under `prefix`, which is "" or "train.".
std::vector<std::string> names_under(const std::string& prefix) {
  std::vector<std::string> names;
  for (const Field& field : config_fields()) {
    if (!field.key.starts_with(prefix)) continue;
    const std::string name(split(std::string_view(field.key).substr(prefix.size()), '.')[0]);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

[[noreturn]] void refuse_key(const Node& node, const std::string& prefix) {
  const auto siblings = names_under(prefix);
  std::string advice = fmt::format("The keys here are {}.", fmt::join(siblings, ", "));
  if (const auto close = nearest(node.key, siblings)) advice = fmt::format("Did you mean {}{}?", prefix, *close);
  for (const Field& field : config_fields()) {
    if (("." + field.key).ends_with("." + node.key)) advice = fmt::format("Did you mean {}?", field.key);
    if (field.key == prefix + node.key) advice = "Write it as a section with the key indented below it.";
  }
  throw Error(ExitCode::bad_config, "{}: {}{} is not a key. {}", node.origin, prefix, node.key, advice);
}

// Goes on past a wrong key or value, and adds it to `faults`.
void read_section(Config& config, const Node& section, const std::string& prefix, std::vector<std::string>& faults) {
  const auto names = names_under(prefix);
  if (section.kind != Node::Kind::map && section.kind != Node::Kind::null) {
    refuse_value(section, prefix.empty() ? "the config" : section.key,
                 fmt::format("a section with keys among {}", fmt::join(names, ", ")));
  }
  for (const Node& node : section.children) {
    try {
      if (std::ranges::count(names, node.key) == 0) refuse_key(node, prefix);
      const auto field = std::ranges::find(config_fields(), prefix + node.key, &Field::key);
      if (field != config_fields().end()) {
        field->read(config, node, field->key);
      } else {
        read_section(config, node, prefix + node.key + ".", faults);
      }
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    }
  }
}

}  // namespace

Config read_config(const Node& root) {
  Config config;
  std::vector<std::string> faults;
  read_section(config, root, "", faults);
  if (!faults.empty()) throw Error(ExitCode::bad_config, "{}", join(faults, "\n"));
  return config;
}

Json config_to_json(const Config& config) {
  Json json;
  for (const Field& field : config_fields()) {
    Json* place = &json;
    for (const auto part : split(field.key, '.')) place = &(*place)[part];
    *place = field.write(config);
  }
  return json;
}

Config config_from_json(const Json& json, const fs::path& source) {
  return read_config(parse_tree(to_line(json), source.string()));
}

}  // namespace trainer
