// Device memory, pinned memory, and copies.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "status.h"

namespace emulator {
namespace {

// Devices get the first half of one mapping, which stays unreadable. Their bytes are in the second.
constexpr std::size_t half_size = std::size_t{1} << 41;
constexpr std::size_t block_alignment = 2 << 20;
constexpr std::size_t context_size = 500 << 20;

using Blocks = std::map<const std::byte*, std::size_t>;

struct Memory {
  std::byte* const start = static_cast<std::byte*>(
      ::mmap(nullptr, 2 * half_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  std::mutex mutex;
  Blocks on_device;
  Blocks pinned;
  std::size_t addresses_used = 0;
  std::size_t bytes_used = context_size;
};

Memory& memory() {
  static auto* const only = new Memory;
  return *only;
}

// A process that shares the memory has a file there, which is named after its id and is as large as what it holds.
const char* const sharing = std::getenv("EMULATED_SHARING");

void tell_others(std::size_t bytes_used) {
  if (sharing == nullptr) return;
  const auto own = std::filesystem::path(sharing) / std::to_string(::getpid());
  std::ofstream(own, std::ios::app).close();
  std::filesystem::resize_file(own, bytes_used);
}

std::size_t used_by_others() {
  if (sharing == nullptr) return 0;
  std::size_t bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator(sharing)) {
    const std::string id = file.path().filename();
    if (std::stoi(id) != ::getpid() && std::filesystem::exists("/proc/" + id)) bytes += file.file_size();
  }
  return bytes;
}

bool holds(const Blocks& blocks, const void* address, std::size_t size = 1) {
  const std::scoped_lock lock(memory().mutex);
  const auto* first = static_cast<const std::byte*>(address);
  const auto after = blocks.upper_bound(first);
  return after != blocks.begin() && first + size <= std::prev(after)->first + std::prev(after)->second;
}

void check_copy(const void* to, const void* from, std::size_t size, cudaMemcpyKind kind) {
  const int direction = (is_on_device(from) ? 2 : 0) + (is_on_device(to) ? 1 : 0);
  if (kind != cudaMemcpyDefault && kind != direction) refuse("a copy goes in another direction than it says");
  for (const void* address : {to, from}) {
    if (is_on_device(address) && !is_allocated(address, size)) refuse("a copy leaves its block");
  }
}

// As in CUDA, the host waits for a copy from the device unless it goes to pinned memory, and a copy from pageable
// memory takes the bytes at once.
void copy(void* to, const void* from, std::size_t size, cudaStream_t stream) {
  const bool stays_on_device = is_on_device(to) && is_on_device(from);
  if (stays_on_device) count_launch("copy");
  if (!computes_values()) {
    if (!is_on_device(to)) std::memset(to, 0, size);
    return;
  }
  const OperatorTrace& trace = operator_trace();
  if (stays_on_device && trace.will_be_computed) return;
  if (!is_on_device(to) && trace.will_be_computed && trace.launches > 0)
    refuse("an operator reads back what its own kernels computed, which is not emulated");
  if (!is_on_device(from) && !holds(memory().pinned, from)) {
    const std::vector taken(bytes_at(from), bytes_at(from) + size);
    return enqueue(stream, [=] { std::ranges::copy(taken, bytes_at(to)); });
  }
  const bool is_late = holds(memory().pinned, to);
  if (is_late) std::memset(to, poison, size);
  enqueue(stream, [=] {
    if (is_late)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));  // so that a host that does not wait sees NaN
    std::memmove(bytes_at(to), bytes_at(from), size);
  });
  if (!is_on_device(to) && !is_late) wait_for(stream);
}

}  // namespace

bool is_on_device(const void* address) { return address >= memory().start && address < memory().start + half_size; }

bool is_allocated(const void* address, std::size_t size) {
  return size < half_size && holds(memory().on_device, address, size);
}

std::byte* bytes_at(const void* address) {
  return const_cast<std::byte*>(static_cast<const std::byte*>(address)) + (is_on_device(address) ? half_size : 0);
}

std::size_t total_memory() { return static_cast<std::size_t>(setting("EMULATED_MEMORY_MB", 40960)) << 20U; }

std::size_t free_memory() {
  const std::scoped_lock lock(memory().mutex);
  return total_memory() - std::min(memory().bytes_used + used_by_others(), total_memory());
}

}  // namespace emulator

using namespace emulator;

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = free_memory();
  *total = total_memory();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, std::size_t size) {
  if (size > free_memory()) return failure(cudaErrorMemoryAllocation);
  return unless_failed([&] {
    Memory& all = memory();
    const std::scoped_lock lock(all.mutex);
    std::byte* const block = all.start + all.addresses_used;
    all.addresses_used += ((size / block_alignment) + 2) * block_alignment;  // with a gap, and never used again
    if (all.addresses_used > half_size) refuse("its address space is used up");
    tell_others(all.bytes_used += all.on_device[block] = size);
    *address = block;
    if (!computes_values()) return;
    ::mprotect(bytes_at(block), size, PROT_READ | PROT_WRITE);
    std::memset(bytes_at(block), poison, size);
  });
}

cudaError_t cudaFree(void* address) {
  return unless_failed([&] {
    if (address == nullptr) return;
    wait_for_all_streams();
    const std::scoped_lock lock(memory().mutex);
    const std::size_t size = memory().on_device.extract(static_cast<std::byte*>(address)).mapped();
    tell_others(memory().bytes_used -= size);
    ::madvise(bytes_at(address), size, MADV_DONTNEED);
    ::mprotect(bytes_at(address), size, PROT_NONE);
  });
}

cudaError_t cudaHostAlloc(void** address, std::size_t size, unsigned) {
  return unless_failed([&] {
    auto* const block = new (std::align_val_t{4096}) std::byte[size];
    const std::scoped_lock lock(memory().mutex);
    memory().pinned[block] = size;
    *address = block;
  });
}

cudaError_t cudaFreeHost(void* address) {
  return unless_failed([&] {
    wait_for_all_streams();
    const std::scoped_lock lock(memory().mutex);
    memory().pinned.erase(static_cast<std::byte*>(address));
    ::operator delete[](address, std::align_val_t{4096});
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {};
  if (holds(memory().pinned, address)) attributes->type = cudaMemoryTypeHost;
  if (holds(memory().on_device, address)) attributes->type = cudaMemoryTypeDevice;
  return cudaGetDevice(&attributes->device);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  return unless_failed([&] {
    if (size == 0) return;
    check_copy(to, from, size, kind);
    copy(to, from, size, stream);
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t size, cudaMemcpyKind kind) {
  const cudaError_t status = cudaMemcpyAsync(to, from, size, kind, nullptr);
  return status == cudaSuccess ? cudaStreamSynchronize(nullptr) : status;
}

cudaError_t cudaMemsetAsync(void* address, int value, std::size_t size, cudaStream_t stream) {
  return unless_failed([&] {
    count_launch("memset");
    if (computes_values() && !operator_trace().will_be_computed)
      enqueue(stream, [=] { std::memset(bytes_at(address), value, size); });
  });
}
