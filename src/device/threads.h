#pragma once

#include "base/parallel_for.h"

namespace trainer {

// A ParallelFor for bytes. Right after a step these threads still spin, so any others would only compete with them.
void on_compute_threads(std::size_t count, const RangeWork& work);

}  // namespace trainer
