#include "sampling/loader.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>

#include "base/requests.h"

namespace trainer {

struct Loader::Shared {
  struct Job {
    std::packaged_task<std::unique_ptr<Sample>()> task;  // moved out by the thread that runs it
    std::shared_future<std::unique_ptr<Sample>> result;
  };

  void work() {
    std::unique_lock lock(mutex);
    while (!ending) {
      const auto next = std::ranges::find_if(jobs, [](const auto& entry) { return entry.second.task.valid(); });
      if (next == jobs.end()) {
        changed.wait(lock);
        continue;
      }
      auto task = std::move(next->second.task);
      ++busy;
      lock.unlock();
      task();
      lock.lock();
      --busy;
    }
    changed.notify_all();
  }

  std::function<Sample(const Draw&)> make;
  std::mutex mutex;
  std::condition_variable changed;
  std::map<Draw, Job> jobs;  // by step, then slot
  int busy = 0;
  bool ending = false;
};

Loader::Loader(int threads, std::function<Sample(const Draw&)> make) : shared_(std::make_shared<Shared>()) {
  shared_->make = std::move(make);
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([shared = shared_] {
      ::pthread_setname_np(::pthread_self(), "loader");
      shared->work();
    });
  }
}

Loader::~Loader() {
  std::unique_lock lock(shared_->mutex);
  shared_->ending = true;
  shared_->changed.notify_all();
  const bool idle = shared_->changed.wait_for(lock, std::chrono::seconds(1), [&] { return shared_->busy == 0; });
  lock.unlock();
  for (auto& thread : threads_) idle ? thread.join() : thread.detach();
}

void Loader::expect(const std::vector<Draw>& draws) {
  const std::scoped_lock lock(shared_->mutex);
  std::map<Draw, Shared::Job> jobs;
  for (const Draw& draw : draws) {
    if (jobs.insert(shared_->jobs.extract(draw)).inserted) continue;
    Shared::Job& job = jobs[draw];
    job.task = std::packaged_task([&make = shared_->make, draw] { return std::make_unique<Sample>(make(draw)); });
    job.result = job.task.get_future();
  }
  shared_->jobs = std::move(jobs);
  shared_->changed.notify_all();
}

std::optional<Sample> Loader::take(const Draw& draw, Duration patience) {
  Shared::Job& job = shared_->jobs.at(draw);  // only this thread changes the map
  if (threads_.empty()) job.task();
  if (job.result.wait_for(patience) != std::future_status::ready) return std::nullopt;
  std::unique_lock lock(shared_->mutex);
  auto taken = shared_->jobs.extract(draw);
  lock.unlock();
  return std::move(*taken.mapped().result.get());
}

const Sample* Loader::peek(const Draw& draw) const {
  const auto job = shared_->jobs.find(draw);
  if (job == shared_->jobs.end() || job->second.result.wait_for(Duration()) != std::future_status::ready)
    return nullptr;
  try {
    return job->second.result.get().get();
  } catch (const std::exception&) {
    return nullptr;  // take() reports it
  }
}

Sample Loader::wait_for(const Draw& draw) {
  while (true) {
    throw_if_stop_requested();
    if (auto sample = take(draw, std::chrono::milliseconds(50))) return std::move(*sample);
  }
}

}  // namespace trainer
