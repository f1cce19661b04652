#include "base/simd.h"

#include <cmath>

#include "base/simd_math.h"
#include "tests/support.h"

namespace trainer {
namespace {

TEST(SimdMath, AgreesWithTheCLibrary) {
  for (int i = 0; i <= 20'000; ++i) {
    const float share = static_cast<float>(i) / 20'000;
    const float x = -60 + (147 * share);
    ASSERT_NEAR(simd::exp(x) / std::exp(double{x}), 1, 1e-6) << x;
    for (const float positive : {std::exp(x), 0.5F + share}) {
      ASSERT_NEAR(simd::log(positive), std::log(double{positive}), 1e-6 * std::abs(std::log(positive))) << positive;
    }
    ASSERT_NEAR(simd::direction(share).cosine, std::cos(2 * std::numbers::pi * share), 1e-6);
    ASSERT_NEAR(simd::direction(share).sine, std::sin(2 * std::numbers::pi * share), 1e-6);
  }
  EXPECT_EQ(simd::exp(-1e30F), 0);
  EXPECT_EQ(simd::exp(-INFINITY), 0);
  EXPECT_TRUE(std::isnan(simd::exp(NAN)));
}

TEST(Simd, ASumMissesNoTerm) {
  for (const std::int64_t count : {0, 1, 31, 32, 33, 1000}) {
    EXPECT_EQ(simd::run([=] { return simd::sum<std::int64_t>(count, [](std::int64_t i) { return i + 1; }); }),
              count * (count + 1) / 2);
  }
}

TEST(Random, NormalValuesAreBoxMullersOfTheStream) {
  Random random(Key(5));
  Random stream(Key(5));
  std::vector<float> values(101);
  random.fill_normal(values, 2);
  for (std::size_t i = 0; i < values.size(); i += 2) {
    const std::uint64_t bits = stream.next();
    const double radius = 2 * std::sqrt(-2 * std::log(static_cast<double>((bits >> 40U) + 1) * 0x1p-24));
    const double angle = static_cast<double>(bits & 0xffffffU) * 0x1p-23 * std::numbers::pi;
    EXPECT_NEAR(values[i], radius * std::cos(angle), 1e-5);
    if (i + 1 < values.size()) {
      EXPECT_NEAR(values[i + 1], radius * std::sin(angle), 1e-5);
    }
  }
  EXPECT_EQ(random.next(), stream.next());
}

}  // namespace
}  // namespace trainer
