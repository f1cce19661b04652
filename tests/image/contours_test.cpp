#include "image/contours.h"

#include "tests/support.h"

namespace trainer {
namespace {

TEST(Contours, PropertyAnyMaskIsTracedAndFilledToItselfWhetherContoursAreUnitedOrSubtracted) {
  constexpr std::int64_t width = 13;
  constexpr std::int64_t height = 11;
  Random random(Key(1));
  for (int round = 0; round < 500; ++round) {
    std::vector<int> mask(width * height);
    for (int& pixel : mask) pixel = random.chance(0.1 * (1 + (round % 9))) ? 1 : 0;
    const auto contours = trace_contours(width, height, [&](auto x, auto y) { return mask[(y * width) + x] == 1; });
    std::vector<int> subtracted(mask.size());
    std::vector<int> united(mask.size());
    fill_contours(contours, width, height, [&](auto x, auto y) { ++subtracted[(y * width) + x]; });
    for (const Contour& contour : contours)
      fill_contours({contour}, width, height, [&](auto x, auto y) { ++united[(y * width) + x]; });
    ASSERT_EQ(subtracted, mask);
    ASSERT_EQ(united, mask);
  }
}

}  // namespace
}  // namespace trainer
