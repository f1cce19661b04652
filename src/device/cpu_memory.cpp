#include "device/cpu_memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "base/large_memory.h"
#include "system/units.h"

namespace trainer {
namespace {

// It stands in front of each tensor's memory, since oneDNN frees by address alone.
struct alignas(64) Header {
  std::size_t size;
};

Header* new_block(std::size_t size) {
  void* const block = c10::alloc_cpu(sizeof(Header) + size);
  prefer_huge_pages(block, sizeof(Header) + size);
  return new (block) Header{size};
}

// The blocks that malloc would map anew each time. Faulting their pages in takes a quarter of a prediction's time.
class LargeBlocks {
 public:
  Header* take(std::size_t size) {
    const std::scoped_lock lock(mutex_);
    const std::size_t peak = std::max(peak_, in_use_ + size);
    Header* block = nullptr;
    if (const auto same = std::ranges::find(kept_, size, &Header::size); same != kept_.end()) {
      block = *same;
      kept_.erase(same);
      kept_size_ -= size;
    } else {
      shrink_to(peak + (peak / 4) - in_use_ - size);  // so that keeping adds at most a quarter to the peak
      block = new_block(size);
    }
    peak_ = peak;
    in_use_ += size;
    return block;
  }

  void give_back(Header* block) {
    constexpr std::size_t most_kept = 512 << 20;
    const std::scoped_lock lock(mutex_);
    in_use_ -= block->size;
    kept_size_ += block->size;
    kept_.push_back(block);
    shrink_to(most_kept);
  }

  void free_all() {
    const std::scoped_lock lock(mutex_);
    shrink_to(0);
    peak_ = in_use_;
  }

 private:
  void shrink_to(std::size_t size) {
    for (; kept_size_ > size; kept_.pop_front()) {
      kept_size_ -= kept_.front()->size;
      c10::free_cpu(kept_.front());
    }
  }

  std::mutex mutex_;
  std::deque<Header*> kept_;  // the oldest first
  std::size_t kept_size_ = 0;
  std::size_t in_use_ = 0;
  std::size_t peak_ = 0;
};

// It is never destroyed, since LibTorch's own tensors outlive main().
LargeBlocks& large_blocks() {
  static auto* const only = new LargeBlocks;
  return *only;
}

class TensorAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t size) override {
    const auto wanted = static_cast<std::int64_t>(size);
    TORCH_CHECK_WITH(OutOfMemoryError, wanted <= limit - in_use, "out of memory: ", format_size(wanted),
                     " more is needed, with ", format_size(in_use), " of the device_memory_limit of ",
                     format_size(limit), " in use");
    if (size == 0) return {nullptr, nullptr, &release, c10::Device(c10::kCPU)};
    void* const data = (is_large(size) ? large_blocks().take(size) : new_block(size)) + 1;
    in_use += wanted;
    c10::profiledCPUMemoryReporter().New(data, size);
    return {data, data, &release, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }

  void copy_data(void* to, const void* from, std::size_t count) const override { default_copy_data(to, from, count); }

  static inline std::int64_t limit = INT64_MAX;

 private:
  static bool is_large(std::size_t size) { return size + sizeof(Header) >= mmap_threshold; }

  static void release(void* data) {
    if (data == nullptr) return;
    c10::profiledCPUMemoryReporter().Delete(data);
    Header* const block = static_cast<Header*>(data) - 1;
    in_use -= static_cast<std::int64_t>(block->size);
    if (is_large(block->size)) return large_blocks().give_back(block);
    c10::free_cpu(block);
  }

  static inline std::atomic<std::int64_t> in_use = 0;
};

}  // namespace

void manage_cpu_tensor_memory(std::optional<std::int64_t> limit) {
  static auto* const allocator = new TensorAllocator;
  TensorAllocator::limit = limit.value_or(INT64_MAX);
  c10::SetCPUAllocator(allocator, /*priority=*/1);
}

void empty_cpu_cache() { large_blocks().free_all(); }

}  // namespace trainer
