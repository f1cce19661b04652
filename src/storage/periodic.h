#pragma once

#include <pthread.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "system/units.h"

namespace trainer {

// Calls `work`, which must not throw, after each `interval`, until the thread is destroyed.
template <class Work>
std::jthread run_periodically(const char* thread_name, Duration interval, Work work) {
  return std::jthread([=](const std::stop_token& stop) {
    ::pthread_setname_np(::pthread_self(), thread_name);
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) work();
  });
}

}  // namespace trainer
