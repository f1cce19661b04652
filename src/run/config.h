#pragma once

#include <string>
#include <vector>

#include "config/schema.h"
#include "task/task.h"

// The config with the keys of every task and architecture. Calls throw Error.
namespace trainer {

const Schema& config_schema();

RequestedConfig load_run_config(const fs::path& file, const std::vector<std::string>& assignments);

// One of the two configs in the manifest at `source`.
RequestedConfig read_stored_config(const Json& sections, const fs::path& source);

// The architecture for a new run of `task`. Refuses one that does not suit the task, and each key that is set but
// belongs only to other tasks or architectures.
const Architecture& choose_architecture(const RequestedConfig& requested, const Task& task);

}  // namespace trainer
