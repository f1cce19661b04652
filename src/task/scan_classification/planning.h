#pragma once

#include "task/task.h"

namespace trainer {

// As Task::plan. The network sees each scan whole, so the spacing is as coarse as the largest scan needs to fit.
Choices plan_scan_classification(const Planning& planning, Manifest& manifest);

}  // namespace trainer
