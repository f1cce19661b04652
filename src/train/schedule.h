#pragma once

#include <cstdint>

#include "config/config.h"

namespace trainer {

// For `step`, from 1 to `total_steps`: a linear warm-up, then the decay.
double learning_rate_at(const ScheduleConfig& schedule, std::int64_t step, std::int64_t total_steps);

}  // namespace trainer
