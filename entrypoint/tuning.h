#pragma once

#include <optional>
#include <string>
#include <vector>

#include "entrypoint/gpu.h"
#include "entrypoint/options.h"
#include "system/cgroup.h"

namespace trainer::init {

struct Tuning {
  std::optional<User> user;  // for the child to become
  std::string summary;       // one line: what was applied, and what was not permitted
  std::vector<std::string> warnings;
};

// Sets up this process, and so its children: CPUs, memory policy, /dev/shm and variables. A variable that the user has
// set stays. Throws UsageError.
Tuning apply_tuning(const Options& options, const std::vector<Gpu>& gpus, const Cgroup& cgroup);

// On false, errno has the cause.
bool become(const User& user);

}  // namespace trainer::init
