#include "device/threads.h"

#include <ATen/Parallel.h>

namespace trainer {

void on_compute_threads(std::size_t count, const RangeWork& work) {
  at::parallel_for(0, static_cast<std::int64_t>(count), /*grain_size=*/1 << 20, work);
}

}  // namespace trainer
