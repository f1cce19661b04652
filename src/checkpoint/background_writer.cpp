#include "checkpoint/background_writer.h"

#include <pthread.h>

#include <algorithm>

#include "base/obstacle.h"

namespace trainer {

BackgroundWriter::BackgroundWriter(const char* thread_name)
    : thread_([this, thread_name](const std::stop_token& stop) {
        ::pthread_setname_np(::pthread_self(), thread_name);
        run(stop);
      }) {}

void BackgroundWriter::submit(const std::string& key, std::function<void()> write) {
  const std::scoped_lock lock(mutex_);
  if (const auto old = std::ranges::find(jobs_, key, &Job::key); old != jobs_.end()) {
    old->write = std::move(write);
  } else {
    jobs_.push_back({.key = key, .write = std::move(write)});
  }
  changed_.notify_all();
}

bool BackgroundWriter::wait(Duration patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return jobs_.empty() && !busy_; });
}

std::optional<std::string> BackgroundWriter::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void BackgroundWriter::run(const std::stop_token& stop) {
  Obstacle obstacle;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); }) && !stop.stop_requested()) {
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    busy_ = true;
    lock.unlock();
    std::optional<std::string> error;
    try {
      job.write();
    } catch (const std::exception& exception) {
      error = exception.what();
    }
    lock.lock();
    busy_ = false;
    if (error && std::ranges::count(jobs_, job.key, &Job::key) == 0) jobs_.push_back(std::move(job));
    if (error || jobs_.empty()) failure_ = error;
    failure_ ? obstacle.set(*failure_) : obstacle.clear();
    changed_.notify_all();
    if (error) changed_.wait_for(lock, stop, std::chrono::milliseconds(250), [] { return false; });
  }
}

}  // namespace trainer
