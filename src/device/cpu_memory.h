#pragma once

#include <cstdint>

namespace trainer {

// From now on, a CPU tensor that would take the total past `limit` bytes fails as one on a full GPU does.
void limit_cpu_tensor_memory(std::int64_t limit);

}  // namespace trainer
