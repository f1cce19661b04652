#include "inference/ensemble.h"
#include "inference/sliding_window.h"
#include "tests/support.h"

namespace trainer {
namespace {

// With the channels of each slice together.
std::vector<float> all_slices(const Image& image, const Int3& patch, const SlidingWindow::Predict& predict) {
  SlidingWindow windows(image, patch, 0.5, predict);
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
    const auto logits = all_slices(image, {8, 8, depth}, [](const Image& patch) { return patch; });
    EXPECT_THAT(logits, testing::Pointwise(testing::FloatNear(1e-5F), image.voxels));
  }
}

TEST(SlidingWindow, AVoxelBelievesTheWindowThatItIsCentralIn) {
  float window = 0;
  const auto logits = all_slices(Image({24, 1, 1}, 1), {16, 1, 1}, [&](Image patch) {
    std::ranges::fill(patch.voxels, window++);
    return patch;
  });
  EXPECT_LT(logits[8], 0.01);
  EXPECT_GT(logits[15], 0.99);
}

TEST(Ensemble, AveragesMembersAndMirrorsEachViewBack) {
  Image patch({2, 1, 1}, 1);
  patch.voxels = {1, 3};
  const Predictor copy = [](const Image& input) { return Logits{input, {input.voxels[0]}}; };
  const Predictor left_only = [](Image input) {
    input.voxels[1] = 0;
    return Logits{input, {0}};
  };
  int passes = 0;
  const Logits logits = as_ensemble({copy, left_only}, {0, 2}, [&] { ++passes; })(patch);
  EXPECT_EQ(passes, 8);
  EXPECT_THAT(logits.voxels.voxels, ElementsAre(0.75, 2.25));
  EXPECT_THAT(logits.head, ElementsAre(1));
}

TEST(BlankWindows, GoThroughTheModelOnceForEachValue) {
  int calls = 0;
  const Predictor model = [&](const Image& window) {
    ++calls;
    return Logits{.voxels = window};
  };
  const Predictor predict = skipping_blank_windows(model);
  for (const auto& [voxels, calls_so_far] : std::vector<std::pair<std::vector<float>, int>>{
           {{-3, -3, 5, 5}, 1}, {{-3, -3, 5, 5.1F}, 2}, {{-3, -3, 5, 5}, 2}, {{-3, -3, 0, 0}, 3}}) {
    Image window({2, 1, 1}, 2);
    window.voxels = voxels;
    EXPECT_EQ(predict(window).voxels, window);
    EXPECT_EQ(calls, calls_so_far);
  }
}

}  // namespace
}  // namespace trainer
