#include "sampling/picture_sample.h"

#include <numeric>
#include <set>

#include "tests/support.h"

namespace trainer {
namespace {

using testing::FloatNear;
using testing::Pointwise;

std::vector<std::size_t> order_of(int steps, int pictures, std::size_t unusable = SIZE_MAX) {
  CasePool cases;
  for (int i = 0; i < pictures; ++i) cases.add(i, 1);
  std::vector<std::size_t> order;
  for (int step = 1; step <= steps; ++step) {
    const auto usable = [&](std::size_t index) { return index != unusable; };
    for (const Draw& draw : draw_pictures({.train = {.batch_size = 3}}, 0, step, cases, usable)) {
      order.push_back(draw.case_index);
    }
  }
  return order;
}

TEST(PictureOrder, HasEachPictureOnceAnEpochAndAnotherOrderInEach) {
  for (const int count : {1, 2, 16, 17, 1000}) {
    const auto order = order_of(count, count);
    std::set<std::vector<std::size_t>> epochs;
    for (auto first = order.begin(); first != order.end(); first += count) {
      EXPECT_EQ(std::set(first, first + count).size(), count);
      epochs.emplace(first, first + count);
    }
    EXPECT_GE(epochs.size(), count > 2 ? 3 : 1);
  }
}

TEST(PictureOrder, ReplacesOnlyTheDrawsOfAQuarantinedPicture) {
  const auto all = order_of(20, 10);
  const auto some = order_of(20, 10, 4);
  for (std::size_t i = 0; i < all.size(); ++i) EXPECT_EQ(all[i] == some[i], all[i] != 4);
}

// Brighter to the right.
Sample ramp(std::uint64_t seed, const AugmentConfig& augment, HeadTarget target = HeadTarget::whole_case) {
  std::vector<std::uint8_t> values(std::size_t{256} * 256);
  std::iota(values.begin(), values.end(), 0);
  const ChannelPlan as_it_is{.normalization = Normalization::none};
  return make_picture_sample(
      {256, 256, 1, values}, {.annotated = {true, true, true, false}, .shown = {1}}, {.seed = seed},
      {.preprocessing = {.channels = {3, as_it_is}}, .head = {.target = target}, .patch = {32, 32, 1}}, augment);
}

TEST(PictureSample, CropsAsMuchAsItIsToldAndFlipsHalf) {
  int flipped = 0;
  std::set<float> places;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const auto row =
        ramp(seed, {.crop_range = Range{0.25, 0.25}, .aspect_range = {1, 1}, .colour_jitter = 0}).image.voxels;
    EXPECT_NEAR(std::abs(row[24] - row[8]), 0.25, 0.002);
    flipped += row[8] > row[24] ? 1 : 0;
    places.insert(row[8]);
  }
  EXPECT_NEAR(flipped, 100, 25);
  EXPECT_GT(places.size(), 190);
}

TEST(PictureSample, JitterIsKeyed) {
  const AugmentConfig augment{.mirror = 0, .crop_range = Range{1, 1}};
  EXPECT_EQ(ramp(1, augment).image, ramp(1, augment).image);
  EXPECT_NE(ramp(1, augment).image, ramp(2, augment).image);
}

TEST(PictureSample, SmoothsWhatIsKnown) {
  const AugmentConfig augment{.crop_range = Range{1, 1}, .label_smoothing = 0.2};
  EXPECT_THAT(ramp(0, augment).answers, Pointwise(FloatNear(1e-6F), {0.05F, 0.85F, 0.05F, 0.05F}));
  EXPECT_THAT(ramp(0, augment, HeadTarget::patch).answers, Pointwise(FloatNear(1e-6F), {0.1F, 0.9F, 0.1F, -1.0F}));
}

TEST(MixUp, BlendsPicturesAndAnswersAlikeByABetaShare) {
  double spread = 0;
  for (std::uint64_t seed = 0; seed < 4000; ++seed) {
    std::vector<Sample> batch(2, {.draw = {.seed = seed}, .image = Image({1, 1, 1}, 1), .answers = {0, 1}});
    batch[1].image.voxels = {1};
    batch[1].answers = {1, unknown_answer};
    mix_up(batch, 0.4);
    const float share = batch[0].image.voxels[0];
    ASSERT_THAT(batch[0].answers, ElementsAre(share, unknown_answer));
    ASSERT_THAT(batch[1].answers, ElementsAre(1 - share, unknown_answer));
    spread += (share - 0.5) * (share - 0.5) / 4000;
  }
  EXPECT_NEAR(spread, 1 / (4 * ((2 * 0.4) + 1)), 0.005);
}

}  // namespace
}  // namespace trainer
