#include "config/values.h"

#include "system/text.h"

namespace trainer {

void ConfigValues::set(const std::string& key, Json value, std::string origin) {
  values_[key] = std::move(value);
  origins_[key] = std::move(origin);
}

ConfigValues ConfigValues::with(const Json& changes) const {
  ConfigValues changed = *this;
  for (const auto& [key, value] : changes.items()) changed.values_[key] = value;
  return changed;
}

Json ConfigValues::to_sections() const {
  Json sections;
  for (const auto& [key, value] : values_.items()) {
    Json* place = &sections;
    for (const auto part : split(key, '.')) place = &(*place)[part];
    *place = value;
  }
  return sections;
}

std::string ConfigValues::origin_of(const std::string& key) const {
  const auto found = origins_.find(key);
  return found == origins_.end() ? "the config" : found->second;
}

void ConfigValues::refuse(const std::string& key, std::string_view cause) const {
  throw Error(ExitCode::bad_config, "{}: {} {}", origin_of(key), key, cause);
}

}  // namespace trainer
