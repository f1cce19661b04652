#include <numeric>

#include "image/geometry.h"
#include "image/intensity.h"
#include "image/overlap.h"
#include "image/resample.h"
#include "tests/support.h"

namespace trainer {
namespace {

using enum Interpolation;
using testing::FloatNear;
using testing::Pointwise;

TEST(Orientation, AllFortyEightComeBackToTheSameVolume) {
  const Grid grid{.shape = {2, 3, 4}, .affine = {{{1, 0.2, 0, 5}, {-0.1, 2, 0, 6}, {0, 0, 3, 7}}}};
  Image image(grid.shape, 2);
  std::iota(image.voxels.begin(), image.voxels.end(), 0);
  Orientation change;
  for (bool more = true; more; more = std::ranges::next_permutation(change.source).found) {
    for (int flips = 0; flips < 8; ++flips) {
      change.flipped = {(flips & 1) != 0, (flips & 2) != 0, (flips & 4) != 0};
      const Grid stored = reorient(grid, change);
      EXPECT_EQ(to_canonical(stored), inverse(change));
      EXPECT_TRUE(same_grid(reorient(stored, to_canonical(stored)), grid));
      EXPECT_EQ(reorient(reorient(image, change), to_canonical(stored)), image);
    }
  }
}

TEST(Grids, RoundingIsTheSameGridAndHalfAVoxelIsNot) {
  const Grid grid{.shape = {100, 100, 100}};
  Grid other = grid;
  other.affine[0][0] += 1e-7;
  EXPECT_TRUE(same_grid(grid, other));
  other.affine[1][3] += 0.5;
  EXPECT_FALSE(same_grid(grid, other));
}

// From scipy.ndimage.zoom([0, 1, 9, 4, 2], 8 / 5, order=3, mode="reflect", grid_mode=True), clipped to [0, 9].
TEST(Resample, CubicAgreesWithSciPyOnEachAxis) {
  const std::vector<float> expected{0.17931F, 0.00000F, 1.44109F, 7.27984F, 8.52900F, 4.37907F, 2.20722F, 1.98688F};
  for (int axis = 0; axis < 3; ++axis) {
    Int3 shape{1, 1, 1};
    shape[axis] = 5;
    Image image(shape, 1);
    image.voxels = {0, 1, 9, 4, 2};
    shape[axis] = 8;
    EXPECT_THAT(resample(image, shape, {cubic, cubic, cubic}).voxels, Pointwise(FloatNear(1e-4F), expected));
  }
}

TEST(Resample, MasksGainNoClassBetweenTwoOthers) {
  Mask mask({2, 1, 1}, 1);
  mask.voxels = {0, 2};
  EXPECT_THAT(resample(mask, {6, 1, 1}, {linear, linear, linear}).voxels, ElementsAre(0, 0, 0, 2, 2, 2));
}

TEST(Resample, ScoresAreBlendedBeforeTheChoice) {
  Image scores({2, 1, 1}, 2);
  scores.voxels = {9, 0, 0, 1};
  EXPECT_THAT(resample_and_choose(scores, {4, 1, 1}, {linear, linear, linear}).voxels, ElementsAre(0, 0, 0, 1));
}

TEST(Resample, ThickSlicesAreNotBlended) {
  EXPECT_THAT(sparing_coarse_axis(cubic, {0.8, 0.8, 5}, {1, 1, 1}), ElementsAre(cubic, cubic, nearest));
  EXPECT_THAT(sparing_coarse_axis(cubic, {1, 1, 2}, {1, 1, 1}), ElementsAre(cubic, cubic, cubic));
}

TEST(Normalize, UsesTheWindowOrTheScan) {
  std::vector<float> ct{-1000, 50, 3000};
  normalize(ct, {.windowed = true, .low = 0, .high = 100, .mean = 50, .deviation = 25});
  EXPECT_THAT(ct, ElementsAre(-2, 0, 2));
  std::vector<float> mr{10, 30};
  normalize(mr, {});
  EXPECT_THAT(mr, ElementsAre(-1, 1));
  std::vector<float> flat{5, 5};
  normalize(flat, {});
  EXPECT_THAT(flat, ElementsAre(0, 0));
}

TEST(Overlaps, CountEachLabel) {
  const Overlaps overlaps = count_overlaps<int>(std::vector{0, 1, 1, 1, 0}, std::vector{0, 1, 1, 2, 0});
  ASSERT_EQ(overlaps.size(), 2);
  EXPECT_DOUBLE_EQ(dice(overlaps.at(1)), 0.8);
  EXPECT_DOUBLE_EQ(dice(overlaps.at(2)), 0);
}

}  // namespace
}  // namespace trainer
