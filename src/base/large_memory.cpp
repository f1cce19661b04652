#include "base/large_memory.h"

#include <emmintrin.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdint>

namespace trainer {
namespace {

std::size_t gap_to_boundary(const void* memory, std::size_t alignment) {
  return -reinterpret_cast<std::uintptr_t>(memory) % alignment;
}

// memcpy reads the destination into the cache first, unless one piece is huge.
void copy_past_cache(Bytes from, char* to) {
  const std::string_view text = text_of(from);
  std::size_t done = std::min(text.size(), gap_to_boundary(to, sizeof(__m128i)));
  std::ranges::copy(text.substr(0, done), to);
  for (; done + sizeof(__m128i) <= text.size(); done += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(&text[done])));
  }
  std::ranges::copy(text.substr(done), to + done);
  _mm_sfence();  // or another thread could read the old bytes
}

}  // namespace

void prefer_huge_pages(void* memory, std::size_t size) {
  constexpr std::size_t page = 4096;
  if (size <= mmap_threshold) return;
  const std::size_t gap = gap_to_boundary(memory, page);
  ::madvise(static_cast<char*>(memory) + gap, (size - gap) / page * page, MADV_HUGEPAGE);
}

void copy_joined(std::span<const Bytes> pieces, char* to, const ParallelFor& parallel_for) {
  std::size_t size = 0;
  for (const Bytes piece : pieces) size += piece.size();
  parallel_for(size, [&](std::size_t begin, std::size_t end) {
    for (std::size_t start = 0; const Bytes piece : pieces) {
      const std::size_t first = std::max(begin, start);
      const std::size_t last = std::min(end, start + piece.size());
      if (first < last) copy_past_cache(piece.subspan(first - start, last - first), to + first);
      start += piece.size();
    }
  });
}

}  // namespace trainer
