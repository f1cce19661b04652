#pragma once

#include "task/task.h"

namespace trainer {

// Warns of classes that the model has not learnt or that it confuses, and names the likeliest cause of each.
void diagnose_masks(const CheckedRun& run, const Json& summary);

}  // namespace trainer
