// Streams and events.

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "status.h"

namespace emulator {
namespace {

using Mark = std::shared_future<void>;

class Stream {
 public:
  Stream() { std::thread(&Stream::serve, this).detach(); }

  void add(std::function<void()> work) {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(work));
    changed_.notify_one();
  }

 private:
  [[noreturn]] void serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return !queue_.empty(); });
      const std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      work();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
};

// It is never destroyed, since its threads outlive main().
struct Streams {
  std::mutex mutex;
  std::map<const void*, Stream> all;
  std::map<const void*, Mark> events;
};

Streams& streams() {
  static auto* const only = new Streams;
  return *only;
}

// It is ready once the stream has done all that it has been given so far.
Mark mark_end_of(const void* stream) {
  const auto done = std::make_shared<std::promise<void>>();
  Mark mark = done->get_future();
  enqueue(stream, [done] { done->set_value(); });
  return mark;
}

Mark mark_of(const void* event) {
  const std::scoped_lock lock(streams().mutex);
  return streams().events[event];
}

void wait_until(const Mark& mark) {
  if (mark.valid()) mark.wait();
}

cudaError_t readiness_of(const Mark& mark) {
  if (has_failed()) return failure(cudaErrorECCUncorrectable);
  const bool is_ready = !mark.valid() || mark.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return is_ready ? cudaSuccess : cudaErrorNotReady;
}

}  // namespace

void enqueue(const void* stream, std::function<void()> work) {
  const std::scoped_lock lock(streams().mutex);
  streams().all[stream].add(std::move(work));
}

void wait_for(const void* stream) { mark_end_of(stream).wait(); }

void wait_for_all_streams() {
  std::vector<const void*> handles;
  {
    const std::scoped_lock lock(streams().mutex);
    for (const auto& [handle, stream] : streams().all) handles.push_back(handle);
  }
  for (const void* handle : handles) wait_for(handle);
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return unless_failed([&] { *stream = reinterpret_cast<cudaStream_t>(new std::max_align_t); });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  record_wait(Wait::stream);
  return unless_failed([&] { wait_for(stream); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return unless_failed([&] { enqueue(stream, [=] { function(argument); }); });
}

cudaError_t cudaDeviceSynchronize() {
  record_wait(Wait::device);
  return unless_failed(wait_for_all_streams);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return unless_failed([&] { *event = reinterpret_cast<cudaEvent_t>(new char); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return unless_failed([&] {
    const std::scoped_lock lock(streams().mutex);
    streams().events.erase(event);
    delete reinterpret_cast<char*>(event);
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return unless_failed([&] {
    Mark mark = mark_end_of(stream);
    const std::scoped_lock lock(streams().mutex);
    streams().events[event] = std::move(mark);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return unless_failed([&] { enqueue(stream, [mark = mark_of(event)] { wait_until(mark); }); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return readiness_of(mark_of(event)); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  record_wait(Wait::event);
  return unless_failed([&] { wait_until(mark_of(event)); });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  return unless_failed([&] { *milliseconds = 0; });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}
