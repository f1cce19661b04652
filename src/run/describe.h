#pragma once

#include "task/task.h"

namespace trainer {

// The plan in a few lines, for people.
std::string describe_run(const CheckedRun& run);

}  // namespace trainer
