#pragma once

#include <vector>

#include "config/config.h"
#include "config/field.h"

// The one table of config keys. Reading, writing and comparing configs all follow it.
namespace trainer {

using Field = FieldOf<Config>;

const std::vector<Field>& config_fields();

// Reads a whole tree. It leaves paths as they are written.
Config read_config(const Node& root);

// Every key with its value, in sections, and back. `source` is for messages.
Json config_to_json(const Config& config);
Config config_from_json(const Json& json, const fs::path& source);

}  // namespace trainer
