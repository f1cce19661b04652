#include "base/random.h"

#include <fmt/format.h>

#include <xxhash.h>

#include <bit>
#include <cmath>
#include <random>

#include "base/simd.h"
#include "base/simd_math.h"

namespace trainer {
namespace {

constexpr std::uint64_t golden_gamma = 0x9e3779b97f4a7c15;

std::uint64_t mix(std::uint64_t z) {
  z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27U)) * 0x94d049bb133111eb;
  return z ^ (z >> 31U);
}

}  // namespace

Key::Key(std::uint64_t seed) : bits_(mix(seed + golden_gamma)) {}

Key Key::with(std::int64_t number) const { return Key(XXH3_64bits_withSeed(&number, sizeof number, bits_)); }

Key Key::with(std::string_view label) const { return Key(XXH3_64bits_withSeed(label.data(), label.size(), ~bits_)); }

std::uint64_t Random::next() { return mix(state_ += golden_gamma); }

std::int64_t Random::below(std::int64_t count) {
  return static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(count));  // biased by count / 2^64
}

double Random::beta(double alpha) {
  // Johnk's method, in logarithms so that a small alpha cannot underflow.
  while (true) {
    const double a = std::log(1 - uniform()) / alpha;
    const double b = std::log(1 - uniform()) / alpha;
    if (std::exp(a) + std::exp(b) <= 1) return 1 / (1 + std::exp(b - a));
  }
}

// A Feistel network permutes the next power of four, and is applied again until the result is in range.
std::int64_t shuffled_place(Key key, std::int64_t index, std::int64_t count) {
  const auto half = (static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(count))) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto place = static_cast<std::uint64_t>(index);
  while (true) {
    for (int round = 0; round < 8; ++round) {
      const std::uint64_t low = place & mask;
      place = (low << half) | ((place >> half) ^ (mix(key.with(round).bits() + low) & mask));
    }
    if (std::cmp_less(place, count)) return static_cast<std::int64_t>(place);
  }
}

void Random::fill_normal(std::span<float> values, double deviation) {
  // Box-Muller: each draw gives 24 bits to the radius and 24 to the angle, and yields two values.
  const auto draw = [state = state_, scale = static_cast<float>(deviation)](std::int64_t number) {
    const std::uint64_t bits = mix(state + ((static_cast<std::uint64_t>(number) + 1) * golden_gamma));
    const float positive = static_cast<float>(static_cast<std::int32_t>(bits >> 40U) + 1) * 0x1p-24F;
    const float radius = scale * std::sqrt(-2 * simd::log(positive));
    const auto [cosine, sine] =
        simd::direction(static_cast<float>(static_cast<std::int32_t>(bits & 0xffffffU)) * 0x1p-24F);
    return simd::Direction{.cosine = radius * cosine, .sine = radius * sine};
  };
  const std::int64_t pairs = std::ssize(values) / 2;
  simd::run([=] {
    simd::each(pairs, [=](std::int64_t i) {
      const auto [first, second] = draw(i);
      values[2 * i] = first;
      values[(2 * i) + 1] = second;
    });
  });
  if (values.size() % 2 == 1) values.back() = draw(pairs).cosine;
  state_ += (values.size() + 1) / 2 * golden_gamma;
}

std::string unique_name() {
  std::random_device source;
  return fmt::format("{:08x}{:08x}", source(), source());
}

}  // namespace trainer
