#include "base/simd.h"

#include <algorithm>
#include <atomic>

namespace trainer::simd {
namespace {

std::atomic<InstructionSet> limit = InstructionSet::avx512;

InstructionSet widest_of_cpu() {
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return InstructionSet::avx512;
  }
  return __builtin_cpu_supports("avx2") ? InstructionSet::avx2 : InstructionSet::portable;
}

}  // namespace

InstructionSet instruction_set() { return std::min(widest_of_cpu(), limit.load(std::memory_order_relaxed)); }

void limit_instruction_set(InstructionSet widest) { limit = widest; }

}  // namespace trainer::simd
