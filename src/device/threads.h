#pragma once

#include "base/parallel_for.h"

namespace trainer {

// The most threads that OpenMP's variables allow.
int compute_thread_limit();

// Starts that many compute threads. Throws Error if there cannot be as many: the arithmetic depends on their number,
// and oneDNN would wait for the missing ones for ever.
void start_compute_threads(int count);

// A ParallelFor for bytes. Right after a step these threads still spin, so any others would only compete with them.
void on_compute_threads(std::size_t count, const RangeWork& work);

}  // namespace trainer
