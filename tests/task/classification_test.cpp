#include "task/classification/sampling.h"

#include <numeric>
#include <set>

#include "tests/support.h"

namespace trainer {
namespace {

using testing::FloatNear;
using testing::Pointwise;

std::vector<std::size_t> order_of(int steps, int images, std::size_t unusable = SIZE_MAX) {
  CasePool cases;
  for (int i = 0; i < images; ++i) cases.add(i, 1);
  std::vector<std::size_t> order;
  for (int step = 1; step <= steps; ++step) {
    const auto usable = [&](std::size_t index) { return index != unusable; };
    for (const Draw& draw : draw_images({0, 0, step, 3, cases, usable})) {
      order.push_back(draw.case_index);
    }
  }
  return order;
}

TEST(ImageOrder, HasEachImageOnceAnEpochAndAnotherOrderInEach) {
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

TEST(ImageOrder, ReplacesOnlyTheDrawsOfAQuarantinedImage) {
  const auto all = order_of(20, 10);
  const auto some = order_of(20, 10, 4);
  for (std::size_t i = 0; i < all.size(); ++i) EXPECT_EQ(all[i] == some[i], all[i] != 4);
}

std::vector<float> classes_of(const Sample& sample) {
  return std::get<std::vector<float>>(sample.targets.at("classes"));
}

// Brighter to the right.
Sample ramp(std::uint64_t seed, const ImageAugmentation& augment, HeadType target = HeadType::single_label) {
  std::vector<std::uint8_t> values(std::size_t{256} * 256);
  std::iota(values.begin(), values.end(), 0);
  const ChannelPlan as_it_is{.normalization = Normalization::none};
  Plan plan;
  plan.preprocessing.channels = {3, as_it_is};
  plan.head.target = target;
  plan.patch = {32, 32, 1};
  return make_image_sample({256, 256, 1, values}, class_targets({1}, {true, true, true, false}, target), {.seed = seed},
                           plan, augment);
}

TEST(ImageSample, CropsAsMuchAsItIsToldAndFlipsHalf) {
  int flipped = 0;
  std::set<float> places;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const auto row = ramp(seed, {.aspect_range = {1, 1}, .colour_jitter = 0, .crop_range = {0.25, 0.25}}).image.voxels;
    EXPECT_NEAR(std::abs(row[24] - row[8]), 0.25, 0.002);
    flipped += row[8] > row[24] ? 1 : 0;
    places.insert(row[8]);
  }
  EXPECT_NEAR(flipped, 100, 25);
  EXPECT_GT(places.size(), 190);
}

TEST(ImageSample, JitterIsKeyed) {
  const ImageAugmentation augment{.mirror = 0};
  EXPECT_EQ(ramp(1, augment).image, ramp(1, augment).image);
  EXPECT_NE(ramp(1, augment).image, ramp(2, augment).image);
}

TEST(ImageSample, SmoothsWhatIsKnown) {
  const ImageAugmentation augment{.label_smoothing = 0.2};
  EXPECT_THAT(classes_of(ramp(0, augment)), Pointwise(FloatNear(1e-6F), {0.05F, 0.85F, 0.05F, 0.05F}));
  EXPECT_THAT(classes_of(ramp(0, augment, HeadType::multi_label)),
              Pointwise(FloatNear(1e-6F), {0.1F, 0.9F, 0.1F, -1.0F}));
}

TEST(MixUp, BlendsImagesAndTargetsAlikeByABetaWeight) {
  double spread = 0;
  for (std::uint64_t seed = 0; seed < 4000; ++seed) {
    std::vector<Sample> batch(
        2, {.draw = {.seed = seed}, .image = Image({1, 1, 1}, 1), .targets = {{"classes", std::vector<float>{0, 1}}}});
    batch[1].image.voxels = {1};
    batch[1].targets["classes"] = std::vector<float>{1, unknown_target};
    mix_up(batch, 0.4);
    const float weight = batch[0].image.voxels[0];
    ASSERT_THAT(classes_of(batch[0]), ElementsAre(weight, unknown_target));
    ASSERT_THAT(classes_of(batch[1]), ElementsAre(1 - weight, unknown_target));
    spread += (weight - 0.5) * (weight - 0.5) / 4000;
  }
  EXPECT_NEAR(spread, 1 / (4 * ((2 * 0.4) + 1)), 0.005);
}

}  // namespace
}  // namespace trainer
