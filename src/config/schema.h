#pragma once

#include <functional>
#include <string>
#include <vector>

#include "config/config.h"
#include "config/tree.h"

// The one table of config keys. Reading, writing and comparing configs all follow it.
namespace trainer {

// What a run that has started makes of a new value.
enum class OnChange {
  refuse,
  accept,  // it leaves the arithmetic alone, or goes through the journal
};

struct Field {
  std::string key;  // "train.steps"
  OnChange on_change;
  std::function<void(Config&, const Node&)> read;  // throws Error
  std::function<Json(const Config&)> write;
};

const std::vector<Field>& config_fields();

// Reads a whole tree. It leaves paths as they are written.
Config read_config(const Node& root);

// Every key with its value, in sections, and back. `source` is for messages.
Json config_to_json(const Config& config);
Config config_from_json(const Json& json, const fs::path& source);

}  // namespace trainer
