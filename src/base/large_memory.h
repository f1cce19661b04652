#pragma once

#include <cstddef>

#include "base/bytes.h"
#include "base/parallel_for.h"

// For blocks far larger than the caches: scans and checkpoints.
namespace trainer {

// malloc keeps blocks up to this size on its heap, and maps larger ones by themselves.
constexpr std::size_t mmap_threshold = 32 << 20;

// For memory not yet touched. Faulting it in by 4 KiB pages takes longer than most work on it. Does nothing to a block
// small enough to share the heap, or where the kernel declines.
void prefer_huge_pages(void* memory, std::size_t size);

// Gives an empty vector or string room for `count` elements.
template <class Container>
void reserve_large(Container& container, std::size_t count) {
  container.reserve(count);
  prefer_huge_pages(container.data(), count * sizeof(typename Container::value_type));
}

// Copies the pieces one behind the other, past the cache.
void copy_joined(std::span<const Bytes> pieces, char* to, const ParallelFor& parallel_for);

}  // namespace trainer
