#include "device/threads.h"

#include <ATen/Parallel.h>
#include <omp.h>

#include <latch>
#include <system_error>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/requests.h"

namespace trainer {
namespace {

// The libraries abort or hang if a thread of theirs cannot start, so we try first.
void require_room_for_threads(int count) {
  std::latch all_started(1);
  std::vector<std::jthread> threads;
  try {
    while (std::ssize(threads) < count) threads.emplace_back([&] { all_started.wait(); });
  } catch (const std::system_error&) {
    all_started.count_down();
    throw out_of_threads();
  }
  all_started.count_down();
}

}  // namespace

int compute_thread_limit() { return omp_get_thread_limit(); }

void start_compute_threads(int count) {
  require_room_for_threads(2 * (count - 1));  // OpenMP and LibTorch each have a pool
  at::set_num_threads(count);
  omp_set_dynamic(0);
  int started = 0;
#pragma omp parallel reduction(+ : started)
  {
    use_signal_stack();
    ++started;
  }
  if (started == count) return;
  throw Error(
      ExitCode::usage,
      "train.threads is {}, but OpenMP starts only {}. Unset OMP_THREAD_LIMIT and any other OMP_ or KMP_ variable "
      "that limits it, or start a new run with fewer threads.",
      count, started);
}

void on_compute_threads(std::size_t count, const RangeWork& work) {
  at::parallel_for(0, static_cast<std::int64_t>(count), /*grain_size=*/1 << 20, work);
}

}  // namespace trainer
