#pragma once

#include <cstdint>
#include <optional>

namespace trainer {

// From now on, a large CPU tensor's memory is kept for the next one of its size, and a tensor that would take the total
// past `limit` bytes fails as one on a full GPU does.
void manage_cpu_tensor_memory(std::optional<std::int64_t> limit);

// Gives back what is kept.
void empty_cpu_cache();

}  // namespace trainer
