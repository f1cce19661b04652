// CUPTI's activity records, from which a profile learns where the host waits. Kernels take no time, so they get none.

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "emulator.h"

namespace {

// CUpti_ActivityAPI.
struct Record {
  std::uint32_t kind = 5;  // a call of the runtime
  emulator::Wait call;
  std::uint64_t start;
  std::uint64_t end;
  std::uint32_t process;
  std::uint32_t thread;
  std::uint32_t correlation;
  std::uint32_t result = 0;
};

using RequestBuffer = void (*)(Record** buffer, std::size_t* size, std::size_t* most_records);
using CompleteBuffer = void (*)(void* context, std::uint32_t stream, Record* buffer, std::size_t size,
                                std::size_t used);

std::mutex mutex;
std::vector<Record> records;
RequestBuffer request_buffer = nullptr;
CompleteBuffer complete_buffer = nullptr;
std::uint64_t (*now)() = [] {
  return static_cast<std::uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
};

std::span<Record> buffer;  // the first record takes it, since the profiler flushes only if one was taken

}  // namespace

void emulator::record_wait(Wait call) {
  const std::scoped_lock lock(mutex);
  if (request_buffer == nullptr) return;
  if (buffer.empty()) {
    Record* first = nullptr;
    std::size_t size = 0;
    std::size_t most_records = 0;
    request_buffer(&first, &size, &most_records);
    buffer = {first, size / sizeof(Record)};
  }
  const std::uint64_t time = now();
  records.push_back({.call = call,
                     .start = time,
                     .end = time + 1000,
                     .process = static_cast<std::uint32_t>(::getpid()),
                     .thread = static_cast<std::uint32_t>(::pthread_self()),
                     .correlation = static_cast<std::uint32_t>(records.size() + 1)});
}

extern "C" {

int cuptiActivityRegisterCallbacks(RequestBuffer request, CompleteBuffer complete) {
  const std::scoped_lock lock(mutex);
  request_buffer = request;
  complete_buffer = complete;
  return 0;
}

int cuptiActivityRegisterTimestampCallback(std::uint64_t (*clock)()) {
  now = clock;
  return 0;
}

int cuptiActivityFlushAll() {
  const std::scoped_lock lock(mutex);
  if (buffer.empty()) return 0;
  if (records.size() > buffer.size()) emulator::refuse("a profile has more waits than one buffer holds");
  std::ranges::copy(records, buffer.begin());
  complete_buffer(nullptr, 0, buffer.data(), buffer.size_bytes(), records.size() * sizeof(Record));
  records.clear();
  buffer = {};
  return 0;
}

int cuptiActivityGetNextRecord(Record* first, std::size_t used, Record** record) {
  constexpr int limit_reached = 12;
  *record = *record == nullptr ? first : *record + 1;
  return *record < first + (used / sizeof(Record)) ? 0 : limit_reached;
}

#define SUCCEEDS(name) \
  int name() { return 0; }
SUCCEEDS(cuptiActivityDisable)
SUCCEEDS(cuptiActivityEnable)
SUCCEEDS(cuptiActivityEnableDriverApi)
SUCCEEDS(cuptiActivityEnableRuntimeApi)
SUCCEEDS(cuptiActivityGetNumDroppedRecords)
SUCCEEDS(cuptiActivityPopExternalCorrelationId)
SUCCEEDS(cuptiActivityPushExternalCorrelationId)
SUCCEEDS(cuptiActivitySetAttribute)
SUCCEEDS(cuptiEnableCallback)
SUCCEEDS(cuptiEnableDomain)
SUCCEEDS(cuptiFinalize)
SUCCEEDS(cuptiSubscribe)
SUCCEEDS(cuptiUnsubscribe)
}
