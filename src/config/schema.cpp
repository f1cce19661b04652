#include "config/schema.h"

namespace trainer {

Schema::Schema(std::vector<KeyGroup> groups) : groups_(std::move(groups)) {
  for (const KeyGroup& group : groups_) {
    for (const ConfigKey& key : group.keys) {
      const auto earlier = std::ranges::find(keys_, key.name, &ConfigKey::name);
      (earlier == keys_.end() ? keys_.emplace_back() : *earlier) = key;
    }
  }
}

ConfigValues Schema::read(const Node& root) const {
  Json defaults;
  for (const ConfigKey& key : keys_) defaults[key.name] = key.default_value;
  ConfigValues values(defaults);
  std::vector<std::string> faults;
  read_section(root, "", values, faults);
  if (!faults.empty()) throw Error(ExitCode::bad_config, "{}", join(faults, "\n"));
  return values;
}

void Schema::check(const ConfigValues& values) const {
  for (const KeyGroup& group : groups_) {
    if (group.check) group.check(values);
  }
}

void Schema::expand_aliases(Node& root) const {
  for (const ConfigKey& key : keys_) {
    if (key.alias.empty()) continue;
    const auto parts = split(key.alias, '.');  // an alias is in the section of its key
    const auto section = std::ranges::find(root.children, parts.at(0), &Node::key);
    if (section == root.children.end()) continue;
    std::vector<Node>& nodes = section->children;
    const auto alias = std::ranges::find(nodes, parts.at(1), &Node::key);
    if (alias == nodes.end()) continue;
    const std::string own_name(split(key.name, '.').at(1));
    if (const auto twin = std::ranges::find(nodes, own_name, &Node::key); twin != nodes.end()) {
      throw Error(ExitCode::bad_config, "{}: {} is another name for {}, which is set at {}. Keep one of them.",
                  alias->origin, key.alias, key.name, twin->origin);
    }
    alias->key = own_name;
  }
}

std::string Schema::without_alias(const std::string& assignment) const {
  const std::string name = assignment.substr(0, assignment.find_first_of("[="));
  const auto key = std::ranges::find(keys_, name, &ConfigKey::alias);
  return name.empty() || key == keys_.end() ? assignment : key->name + assignment.substr(name.size());
}

// The keys and sections directly under `prefix`, which is "" or "train.".
std::vector<std::string> Schema::names_under(const std::string& prefix) const {
  std::vector<std::string> names;
  for (const ConfigKey& key : keys_) {
    if (!key.name.starts_with(prefix)) continue;
    const std::string name(split(std::string_view(key.name).substr(prefix.size()), '.')[0]);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

void Schema::refuse_key(const Node& node, const std::string& prefix) const {
  const auto siblings = names_under(prefix);
  std::string advice = fmt::format("The keys here are {}.", fmt::join(siblings, ", "));
  if (const auto close = nearest(node.key, siblings)) advice = fmt::format("Did you mean {}{}?", prefix, *close);
  for (const ConfigKey& key : keys_) {
    for (const std::string& name : {key.name, key.alias}) {
      if (name.empty()) continue;
      if (("." + name).ends_with("." + node.key)) advice = fmt::format("Did you mean {}?", name);
      if (name == prefix + node.key) advice = "Write it as a section with the key indented below it.";
    }
  }
  throw Error(ExitCode::bad_config, "{}: {}{} is not a key. {}", node.origin, prefix, node.key, advice);
}

// Continues past a wrong key or value, and adds it to `faults`.
void Schema::read_section(const Node& section, const std::string& prefix, ConfigValues& values,
                          std::vector<std::string>& faults) const {
  const auto names = names_under(prefix);
  if (section.kind != Node::Kind::map && section.kind != Node::Kind::null) {
    refuse_value(section, prefix.empty() ? "the config" : section.key,
                 fmt::format("a section with keys among {}", fmt::join(names, ", ")));
  }
  for (const Node& node : section.children) {
    try {
      if (std::ranges::count(names, node.key) == 0) refuse_key(node, prefix);
      const auto key = std::ranges::find(keys_, prefix + node.key, &ConfigKey::name);
      if (key != keys_.end()) {
        values.set(key->name, key->parse(node, key->name), node.origin);
      } else {
        read_section(node, prefix + node.key + ".", values, faults);
      }
    } catch (const Error& error) {
      faults.emplace_back(error.what());
    }
  }
}

}  // namespace trainer
