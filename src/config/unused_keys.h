#pragma once

#include "config/plan.h"

namespace trainer {

// Throws Error for each key that is set but that this task or network would ignore. `model.name` must be resolved.
void refuse_unused_keys(const Config& config, Task task);

}  // namespace trainer
