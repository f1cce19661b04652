#include <numeric>

#include "image/components.h"
#include "image/geometry.h"
#include "image/intensity.h"
#include "image/mask_metrics.h"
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
      EXPECT_EQ(to_ras(stored), inverse(change));
      EXPECT_TRUE(same_grid(reorient(stored, to_ras(stored)), grid));
      EXPECT_EQ(reorient(reorient(image, change), to_ras(stored)), image);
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

// From scipy.ndimage.zoom([0, 1, 9, 4, 2], 8 / 5, order=3, mode="nearest", grid_mode=True), clipped to [0, 9].
TEST(Resample, CubicAgreesWithSciPyOnEachAxis) {
  const std::vector<float> expected{0.12200F, 0.00000F, 1.43734F, 7.27251F, 8.53248F, 4.37967F, 2.20348F, 1.99124F};
  for (int axis = 0; axis < 3; ++axis) {
    Int3 shape{1, 1, 1};
    shape[axis] = 5;
    Image image(shape, 1);
    image.voxels = {0, 1, 9, 4, 2};
    shape[axis] = 8;
    EXPECT_THAT(resample(image, shape, {cubic, cubic, cubic}).voxels, Pointwise(FloatNear(1e-4F), expected));
  }
}

TEST(Resample, EachLineOfAVolumeIsAsItIsAlone) {
  Image image({70, 67, 3}, 2);  // more lines than a strip holds, along each axis
  Random(Key(2)).fill_normal(image.voxels, 1);
  for (int axis = 0; axis < 3; ++axis) {
    Int3 shape = image.shape;
    shape[axis] = 11;
    const Image whole = resample(image, shape, {linear, linear, linear});
    for (std::int64_t offset = 0; offset < product(shape); offset += 37) {
      Int3 place = place_of(shape, offset);
      const std::int64_t along = place[axis];
      Image line({image.shape[axis], 1, 1}, 1);
      for (place[axis] = 0; place[axis] < image.shape[axis]; ++place[axis]) {
        line.voxels[place[axis]] = image.channel(1)[offset_of(image.shape, place[0], place[1], place[2])];
      }
      ASSERT_NEAR(whole.channel(1)[offset], resample(line, {11, 1, 1}, {linear, linear, linear}).voxels[along], 1e-6);
    }
  }
}

TEST(Resample, AMaskTakesTheClassWhoseIndicatorIsHighest) {
  Mask mask({9, 8, 7}, 1);
  Image indicators(mask.shape, 3);
  Random random(Key(4));
  for (std::size_t i = 0; i < mask.voxels.size(); ++i) {
    mask.voxels[i] = static_cast<std::uint8_t>(random.chance(0.7) ? 0 : 1 + random.below(2));
    indicators.channel(mask.voxels[i])[i] = 1;
  }
  const Mask voted = resample(mask, {13, 5, 12}, {linear, linear, linear});
  const Image weights = resample(indicators, voted.shape, {linear, linear, linear});
  for (std::size_t i = 0; i < voted.voxels.size(); ++i) {
    for (const int c : {0, 1, 2}) ASSERT_GE(weights.channel(voted.voxels[i])[i], weights.channel(c)[i] - 1e-5);
  }
}

TEST(Resample, MasksGainNoClassBetweenTwoOthers) {
  Mask mask({2, 1, 1}, 1);
  mask.voxels = {0, 2};
  EXPECT_THAT(resample(mask, {6, 1, 1}, {linear, linear, linear}).voxels, ElementsAre(0, 0, 0, 2, 2, 2));
}

TEST(Resample, AShapeHalfwayBetweenTwoIsRoundedAsTheModelLearnt) {
  EXPECT_THAT(shape_at_spacing({101, 103, 7}, {1, 1, 1}, {2, 2, 1}), ElementsAre(50, 52, 7));
}

TEST(Resample, ThickSlicesAreNotBlended) {
  EXPECT_THAT(sparing_coarse_axis(cubic, {0.8, 0.8, 5}, {1, 1, 1}), ElementsAre(cubic, cubic, nearest));
  EXPECT_THAT(sparing_coarse_axis(cubic, {1, 1, 2}, {1, 1, 1}), ElementsAre(cubic, cubic, cubic));
}

TEST(Normalize, UsesTheWindowOrTheScan) {
  std::vector<float> ct{-1000, 50, 3000};
  normalize(ct, {.normalization = Normalization::ct, .low = 0, .high = 100, .mean = 50, .deviation = 25});
  EXPECT_THAT(ct, ElementsAre(-2, 0, 2));
  std::vector<float> mr{10, 30};
  normalize(mr, {});
  EXPECT_THAT(mr, ElementsAre(-1, 1));
  std::vector<float> flat{5, 5};
  normalize(flat, {});
  EXPECT_THAT(flat, ElementsAre(0, 0));
}

Mask row_of(std::vector<std::uint8_t> classes) {
  Mask mask({std::ssize(classes), 1, 1}, 1);
  mask.voxels = std::move(classes);
  return mask;
}

TEST(Agreement, FollowsTheRulesForEmptyIgnoredAndUnannotated) {
  const Labeling labeling{.values = {0, 10, 20, 30, 40},
                          .targets = {{"a", 1, {1}}, {"b", 2, {2}}, {"c", 3, {3}}, {"d", 4, {4}}}};
  Grid grid{.shape = {6, 1, 1}};
  grid.affine[0][0] = 2;
  const Json measured = compute_mask_metrics(row_of({0, 1, 1, 1, ignored_class, 0}), row_of({0, 1, 1, 2, 1, 4}), grid,
                                             labeling, {true, true, true, false}, ShapeOptions{.tolerance = 1});
  ASSERT_EQ(measured.size(), 2);
  EXPECT_DOUBLE_EQ(measured["10"]["dice"], 0.8);
  EXPECT_DOUBLE_EQ(measured["10"]["surface_dice"], 0.5);  // in a row, only the ends of a run are its surface
  EXPECT_NEAR(measured["10"]["hd95"], 1.9, 1e-6);
  EXPECT_EQ(measured["20"]["dice"], 0);
  EXPECT_EQ(measured["20"]["surface_dice"], 0);
  EXPECT_NEAR(measured["20"]["hd95"], 12, 1e-6);  // the whole row
  EXPECT_EQ(measured["20"]["spurious"], true);
  EXPECT_EQ(measured["20"]["lesions"], from_line(R"({"found":0,"missed":0,"false":1,"dice":0.0,"largest_false":2.0})"));
}

TEST(Components, TouchAtCornersButNotAcrossTheEndOfARowOrBetweenLabels) {
  Mask mask({3, 2, 2}, 1);
  mask.voxels = {0, 0, 1, 1, 0, 2, 0, 0, 0, 0, 2, 2};
  const auto sizes = [&] {
    std::vector<std::int64_t> all;
    for (const Component& component : Components(mask).all) all.push_back(component.voxels);
    return all;
  };
  EXPECT_THAT(sizes(), ElementsAre(1, 1, 3));
  mask.voxels[7] = 1;
  EXPECT_THAT(sizes(), ElementsAre(3, 3));
}

}  // namespace

}  // namespace trainer
