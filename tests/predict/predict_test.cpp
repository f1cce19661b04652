#include "predict/ensemble.h"
#include "predict/scores.h"
#include "predict/segment.h"
#include "predict/sliding_window.h"
#include "tests/support.h"

namespace trainer {
namespace {

// With the channels of each slice together.
std::vector<float> all_slices(const Image& image, const Int3& patch, const SlidingWindow::Score& score) {
  SlidingWindow windows(image, patch, 0.5, score);
  std::vector<float> values;
  for (std::int64_t z = 0; z < image.shape[2]; ++z) {
    windows.slice(std::min(z + 1, image.shape[2] - 1));
    std::ranges::copy(windows.slice(z).voxels, std::back_inserter(values));
  }
  return values;
}

TEST(SlidingWindow, WindowsCoverTheAxisWithTheirOverlap) {
  EXPECT_THAT(window_starts(110, 64, 0.5), ElementsAre(0, 23, 46));
  EXPECT_THAT(window_starts(110, 64, 0), ElementsAre(0, 46));
  EXPECT_THAT(window_starts(64, 64, 0.5), ElementsAre(0));
  EXPECT_THAT(window_starts(60, 64, 0.5), ElementsAre(-2));
  EXPECT_THAT(window_starts(3, 1, 0.5), ElementsAre(0, 1, 2));
}

TEST(SlidingWindow, AModelThatCopiesGivesTheImageBack) {
  Image image({21, 5, 33}, 1);
  Random(Key(1)).fill_normal(image.voxels, 1);
  for (const std::int64_t depth : {1, 8, 40}) {
    const auto scores = all_slices(image, {8, 8, depth}, [](const Image& patch) { return patch; });
    EXPECT_THAT(scores, testing::Pointwise(testing::FloatNear(1e-5F), image.voxels));
  }
}

TEST(SlidingWindow, AVoxelBelievesTheWindowThatItIsCentralIn) {
  float window = 0;
  const auto scores = all_slices(Image({24, 1, 1}, 1), {16, 1, 1}, [&](Image patch) {
    std::ranges::fill(patch.voxels, window++);
    return patch;
  });
  EXPECT_LT(scores[8], 0.01);
  EXPECT_GT(scores[15], 0.99);
}

TEST(Ensemble, AveragesMembersAndMirrorsEachViewBack) {
  Image patch({2, 1, 1}, 1);
  patch.voxels = {1, 3};
  const PatchModel copy = [](const Image& input) { return PatchScores{input, {input.voxels[0]}}; };
  const PatchModel left_only = [](Image input) {
    input.voxels[1] = 0;
    return PatchScores{input, {0}};
  };
  int passes = 0;
  const PatchScores scores = as_ensemble({copy, left_only}, {0, 2}, [&] { ++passes; })(patch);
  EXPECT_EQ(passes, 8);
  EXPECT_THAT(scores.voxels.voxels, ElementsAre(0.75, 2.25));
  EXPECT_THAT(scores.classes, ElementsAre(1));
}

TEST(ChooseClasses, FollowsTheActivation) {
  const auto choose = [](Activation activation, std::vector<float> values) {
    Image scores({3, 1, 1}, std::ssize(values) / 3);
    scores.voxels = std::move(values);
    std::vector<std::uint8_t> classes(3);
    choose_classes(scores, {.targets = {{"a", 1, {}}, {"b", 2, {}}}, .activation = activation}, classes);
    return classes;
  };
  EXPECT_THAT(choose(Activation::softmax, {5, 0, 0, 4, 2, 1, 3, 1, 2}), ElementsAre(0, 1, 2));
  // In the last voxel each target is less likely than not, yet more likely than the background.
  EXPECT_THAT(choose(Activation::sigmoid, {-1, 9, -0.3F, -4, 2, -0.2F}), ElementsAre(0, 1, 2));
  EXPECT_THAT(choose(Activation::regions, {1, 9, -0.3F, -4, 2, -0.2F}), ElementsAre(1, 2, 0));
}

TEST(Scores, AreAveragedByDatasetAndRankedForTheHead) {
  const auto scored = [](const char* dataset, double dice, double probability, const Json& answer) {
    return Json{{"dataset", dataset},
                {"classes", {{"1", {{"dice", dice}}}}},
                {"probabilities", {{"x", probability}}},
                {"answers", {{"x", answer}}}};
  };
  const Json summary = summarize({{"a", scored("one", 1, 0.9, true)},
                                  {"b", scored("one", 0.5, 0.2, true)},
                                  {"c", scored("two", 0, 0.5, false)},
                                  {"d", scored("two", 0.5, 0, nullptr)}});
  EXPECT_EQ(summary["datasets"]["one"]["mean_dice"], 0.75);
  EXPECT_EQ(summary["datasets"]["two"]["mean_dice"], 0.25);
  EXPECT_EQ(summary["classification"]["x"], (Json{{"auc", 0.5}, {"positives", 2}, {"negatives", 1}}));
}

TEST(Scores, AClassThatNeitherMaskHasDoesNotCount) {
  const Json summary = summarize({{"a", Json::parse(R"({"classes": {"1": {"dice": 1}, "2": {"dice": 0}}})")},
                                  {"b", Json::parse(R"({"classes": {"1": {"dice": 0.5}}})")},
                                  {"c", Json::parse(R"({"classes": {}})")}});
  EXPECT_EQ(summary["classes"]["1"]["dice"], 0.75);
  EXPECT_EQ(summary["classes"]["2"]["cases"], 1);
  EXPECT_EQ(summary["mean_dice"], 0.375);
  EXPECT_TRUE(summary["cases"]["c"]["mean_dice"].is_null());
}

}  // namespace
}  // namespace trainer
