#pragma once

#include <cstddef>
#include <functional>

namespace trainer {

using RangeWork = std::function<void(std::size_t begin, std::size_t end)>;

// Calls `work` on ranges that together cover 0 to `count` once, from any threads, and returns when all are done.
using ParallelFor = std::function<void(std::size_t count, const RangeWork& work)>;

inline void on_this_thread(std::size_t count, const RangeWork& work) { work(0, count); }

}  // namespace trainer
