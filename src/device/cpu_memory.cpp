#include "device/cpu_memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <atomic>

#include "system/units.h"

namespace trainer {
namespace {

// Each block's size is stored in front of it, since oneDNN frees by address alone.
class CountingAllocator final : public c10::Allocator {
 public:
  explicit CountingAllocator(std::int64_t limit) : limit_(limit) {}

  c10::DataPtr allocate(std::size_t size) override {
    const auto wanted = static_cast<std::int64_t>(size);
    TORCH_CHECK_WITH(OutOfMemoryError, in_use + wanted <= limit_, "out of memory: ", format_size(wanted),
                     " more is needed, with ", format_size(in_use), " of the device_memory_limit of ",
                     format_size(limit_), " in use");
    auto* block = static_cast<std::int64_t*>(c10::alloc_cpu(size + (prefix * sizeof wanted)));
    *block = wanted;
    in_use += wanted;
    return {block + prefix, block + prefix, &release, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, std::size_t count) const override { default_copy_data(to, from, count); }

 private:
  static constexpr std::size_t prefix = 8;  // 64 bytes, which keeps the alignment

  static void release(void* data) {
    if (data == nullptr) return;
    auto* block = static_cast<std::int64_t*>(data) - prefix;
    in_use -= *block;
    c10::free_cpu(block);
  }

  static inline std::atomic<std::int64_t> in_use = 0;
  std::int64_t limit_;
};

}  // namespace

void limit_cpu_tensor_memory(std::int64_t limit) {
  static CountingAllocator allocator(limit);
  c10::SetCPUAllocator(&allocator, /*priority=*/1);
}

}  // namespace trainer
