#include "predict/scores.h"
#include "predict/sliding_window.h"
#include "tests/support.h"

namespace trainer {
namespace {

TEST(SlidingWindow, WindowsCoverTheAxisWithHalfOverlap) {
  EXPECT_THAT(window_starts(110, 64), ElementsAre(0, 23, 46));
  EXPECT_THAT(window_starts(64, 64), ElementsAre(0));
  EXPECT_THAT(window_starts(60, 64), ElementsAre(-2));
  EXPECT_THAT(window_starts(3, 1), ElementsAre(0, 1, 2));
}

TEST(SlidingWindow, AModelThatCopiesGivesTheImageBack) {
  Image image({21, 5, 13}, 2);
  Random(Key(1)).fill_normal(image.voxels, 1);
  const Image scores = sliding_window(image, {8, 8, 8}, [](const Image& patch) { return patch; });
  EXPECT_THAT(scores.voxels, testing::Pointwise(testing::FloatNear(1e-5F), image.voxels));
}

TEST(SlidingWindow, AVoxelBelievesTheWindowThatItIsCentralIn) {
  float window = 0;
  const Image scores = sliding_window(Image({24, 1, 1}, 1), {16, 1, 1}, [&](Image patch) {
    std::ranges::fill(patch.voxels, window++);
    return patch;
  });
  EXPECT_LT(scores.voxels[8], 0.01);
  EXPECT_GT(scores.voxels[15], 0.99);
}

TEST(Scores, AClassThatNeitherMaskHasDoesNotCount) {
  const Json summary = summarize({{"a", {{1, {4, 4, 4}}, {2, {0, 3, 0}}}}, {"b", {{1, {2, 2, 1}}}}, {"c", {}}});
  EXPECT_EQ(summary["classes"]["1"]["dice"], 0.75);
  EXPECT_EQ(summary["classes"]["2"]["cases"], 1);
  EXPECT_EQ(summary["mean_dice"], 0.375);
  EXPECT_TRUE(summary["cases"]["c"]["mean_dice"].is_null());
}

}  // namespace
}  // namespace trainer
