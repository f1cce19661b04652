#include "dataset/parallel.h"

#include <algorithm>
#include <mutex>
#include <thread>
#include <vector>

#include "system/topology.h"
#include "telemetry/progress.h"

namespace trainer {

void for_each_case(const std::string& label, std::size_t count, std::int64_t bytes_each, Duration log_interval,
                   const std::function<void(std::size_t)>& work) {
  constexpr std::int64_t idle_decoder = 100 << 20;
  const Cgroup cgroup;
  const std::int64_t fitting = spare_memory(cgroup) * 3 / 4 / (bytes_each + idle_decoder);
  const auto thread_count =
      std::min<std::size_t>(count, std::clamp<std::int64_t>(fitting, 1, std::min(usable_cpu_count(cgroup), 32)));

  Progress progress(label, "case", 0, static_cast<std::int64_t>(count), log_interval);
  std::mutex mutex;
  std::size_t next = 0;
  std::int64_t done = 0;
  std::exception_ptr failure;
  const auto run = [&] {
    std::unique_lock lock(mutex);
    while (next < count && !failure) {
      const std::size_t index = next++;
      lock.unlock();
      try {
        work(index);
      } catch (...) {
        lock.lock();
        if (!failure) failure = std::current_exception();
        return;
      }
      lock.lock();
      progress.update(++done);
    }
  };
  std::vector<std::jthread> threads(thread_count);
  try {
    for (auto& thread : threads) thread = std::jthread(run);
  } catch (const std::system_error&) {
    const std::scoped_lock lock(mutex);
    failure = std::current_exception();  // so that the threads that did start take no more work
  }
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace trainer
