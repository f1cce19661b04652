#pragma once

#include <bit>
#include <cstdint>
#include <numbers>

// Elementary functions without branches or tables, for the loops of simd.h. The C library's cannot be vectorised with
// the same bits. Each is a short Taylor series on a reduced range, good to about 1e-6.
namespace trainer::simd {

// first + x * (second + x * ...)
template <class... Rest>
float polynomial([[maybe_unused]] float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return first + (x * polynomial(x, rest...));
  }
}

// For x below 88, or NaN. Below -60 it gives 0, which keeps slow subnormal numbers out of later products.
inline float exp(float x) {
  constexpr float rounder = 0x1.8p23F;  // adding it leaves the nearest whole number in the low bits
  constexpr float ln2_head = 0.693359375F;
  constexpr auto ln2_tail = static_cast<float>(std::numbers::ln2 - ln2_head);
  const float rounded = (x * std::numbers::log2e_v<float>)+rounder;
  const float twos = rounded - rounder;
  const float rest = x - (twos * ln2_head) - (twos * ln2_tail);
  const auto power = std::bit_cast<float>((std::bit_cast<std::uint32_t>(rounded) + 127U) << 23U);
  const float result = power * polynomial(rest, 1, 1.0F, 1 / 2.0F, 1 / 6.0F, 1 / 24.0F, 1 / 120.0F, 1 / 720.0F);
  return x < -60 ? 0 : result;
}

// For finite x above 0. Any other gives a meaningless number.
inline float log(float x) {
  constexpr auto least = std::bit_cast<std::uint32_t>(std::numbers::sqrt2_v<float> / 2);
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const std::int32_t twos = static_cast<std::int32_t>(bits - least) >> 23;
  const auto near_one = std::bit_cast<float>(bits - (static_cast<std::uint32_t>(twos) << 23U));
  const float s = (near_one - 1) / (near_one + 1);
  return (static_cast<float>(twos) *
          std::numbers::ln2_v<float>)+(s * polynomial(s * s, 2, 2 / 3.0F, 2 / 5.0F, 2 / 7.0F, 2 / 9.0F));
}

struct Direction {
  float cosine;
  float sine;
};

// For a fraction of a whole turn, from 0 to 1.
inline Direction direction(float turn) {
  const float half = (turn - 0.5F) * std::numbers::pi_v<float>;  // of the opposite direction's angle
  const float x = -half * half;
  const float cosine =
      polynomial(x, 1, 1 / 2.0F, 1 / 24.0F, 1 / 720.0F, 1 / 40320.0F, 1 / 3628800.0F, 1 / 479001600.0F);
  const float sine = half * polynomial(x, 1, 1 / 6.0F, 1 / 120.0F, 1 / 5040.0F, 1 / 362880.0F, 1 / 39916800.0F);
  return {.cosine = (sine * sine) - (cosine * cosine), .sine = -2 * sine * cosine};
}

}  // namespace trainer::simd
