#pragma once

#include <array>
#include <cstdint>
#include <span>

// Plain loops, compiled once for each instruction set and chosen at run time. All sets give the same bits, because no
// multiplication is fused with an addition and the order of a sum never depends on a vector's width.
namespace trainer::simd {

enum class InstructionSet { portable, avx2, avx512 };

// The widest that this CPU has, within the limit.
InstructionSet instruction_set();

// For the whole process, so that the sets can be compared.
void limit_instruction_set(InstructionSet widest);

template <class Work>
[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]] auto run_avx512(Work work) {
  return work();
}

template <class Work>
[[gnu::flatten, gnu::target("avx2")]] auto run_avx2(Work work) {
  return work();
}

// Calls `work`, with all that can be inlined into it compiled for instruction_set(). What it captures by value can stay
// in registers.
template <class Work>
auto run(Work work) {
  const InstructionSet set = instruction_set();
  if (set == InstructionSet::avx512) return run_avx512(work);
  return set == InstructionSet::avx2 ? run_avx2(work) : work();
}

// Inside run(): calls `body` for each index below `count`. No call may depend on another.
template <class Index, class Body>
void each(Index count, Body body) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) body(i);
}

// Replaces each value with `function` of it.
template <class Function>
void change(std::span<float> values, Function function) {
  run([=] { each(values.size(), [=](std::size_t i) { values[i] = function(values[i]); }); });
}

// Inside run(): joins `term` of each index below `count`. `neutral` must change no result of `join`.
template <class T, class Term, class Join>
T fold(std::int64_t count, T neutral, Term term, Join join) {
  constexpr std::int64_t width = 32;
  std::array<T, width> lanes{};
  lanes.fill(neutral);
  std::int64_t done = 0;
  for (; done + width <= count; done += width) {
    each(width, [&](std::int64_t i) { lanes[i] = join(lanes[i], term(done + i)); });
  }
  for (const T lane : lanes) neutral = join(neutral, lane);
  for (; done < count; ++done) neutral = join(neutral, term(done));
  return neutral;
}

template <class T, class Term>
T sum(std::int64_t count, Term term) {
  return fold(count, T{}, term, [](T a, T b) { return a + b; });
}

// The standard library's take references, which keeps some loops from being vectorised.
inline float min(float a, float b) { return a < b ? a : b; }
inline float max(float a, float b) { return a > b ? a : b; }
inline float clamp(float value, float low, float high) { return min(high, max(low, value)); }

}  // namespace trainer::simd
