#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "system/units.h"

namespace trainer {

// Calls `work(i)` for each i below `count`, showing progress under `label`. It uses as many threads as there are CPUs,
// or fewer if jobs of `bytes_each` would not fit in memory. The first exception ends the work and is passed on.
void for_each_case(const std::string& label, std::size_t count, std::int64_t bytes_each, Duration log_interval,
                   const std::function<void(std::size_t)>& work);

}  // namespace trainer
