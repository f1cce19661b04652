#include <ATen/TensorOperators.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/stack.h>

#include <set>
#include "inference/ensemble.h"
#include "inference/resample_logits.h"
#include "inference/sliding_window.h"
#include "model/network.h"
#include "tests/support.h"

namespace trainer {
namespace {

at::Tensor as_tensor(const Image& image) {
  return borrow(image.voxels.data(), {image.channels, image.shape[2], image.shape[1], image.shape[0]}, at::kFloat);
}

Image noise_image(const Int3& shape, std::int64_t channels) {
  Image image(shape, channels);
  Random(Key(1)).fill_normal(image.voxels, 1);
  return image;
}

Predictor voxel_model(const std::function<at::Tensor(const at::Tensor&)>& function) {
  return {.run = [=](const at::Tensor& batch) { return NetworkOutput{.voxel_logits = {function(batch)}}; }};
}

at::Tensor all_slices(const Image& image, const Predictor& model, WindowOptions options, std::int64_t step = 1) {
  options.network_patch = options.patch;
  SlidingWindow windows(image, model, options);
  std::vector<at::Tensor> slices;
  for (std::int64_t z = 0; z < image.shape[2]; z += step) slices.push_back(windows.slice(z));
  return at::stack(slices, 1);
}

TEST(SlidingWindow, WindowsCoverTheAxisWithTheirOverlap) {
  EXPECT_THAT(window_starts(110, 64, 0.5), ElementsAre(0, 23, 46));
  EXPECT_THAT(window_starts(110, 64, 0), ElementsAre(0, 46));
  EXPECT_THAT(window_starts(64, 64, 0.5), ElementsAre(0));
  EXPECT_THAT(window_starts(60, 64, 0.5), ElementsAre(-2));
  EXPECT_THAT(window_starts(3, 1, 0.5), ElementsAre(0, 1, 2));
  EXPECT_THAT(window_starts(109, 64, 0.5), ElementsAre(0, 22, 45));
}

TEST(SlidingWindow, AModelThatCopiesGivesTheImageBack) {
  const Image image = noise_image({21, 5, 33}, 2);
  const Predictor copy = voxel_model([](const at::Tensor& batch) { return batch; });
  for (const std::int64_t depth : {1, 8, 40}) {
    for (const std::int64_t step : {1, 13}) {
      const at::Tensor logits = all_slices(image, copy, {.patch = {8, 8, depth}, .batch_size = 7}, step);
      EXPECT_TRUE(logits.allclose(as_tensor(image).slice(1, 0, INT64_MAX, step), 0, 1e-5));
    }
  }
}

TEST(SlidingWindow, NeitherTheBatchNorThePlaceOfTheSumsChangesABit) {
  const Image image = noise_image({21, 14, 19}, 1);
  const Predictor model = voxel_model([](const at::Tensor& batch) { return batch.cumsum(-1); });
  EXPECT_TRUE(all_slices(image, model, {.patch = {8, 8, 8}})
                  .equal(all_slices(image, model, {.patch = {8, 8, 8}, .batch_size = 5, .sums_on_host = true})));
}

TEST(SlidingWindow, AVoxelBelievesTheWindowThatItIsCentralIn) {
  float window = 0;
  const Predictor model = voxel_model([&](const at::Tensor& batch) { return at::full_like(batch, window++); });
  const at::Tensor logits = all_slices(noise_image({24, 1, 1}, 1), model, {.patch = {16, 1, 1}}).flatten();
  EXPECT_LT(logits[8].item<float>(), 0.01);
  EXPECT_GT(logits[15].item<float>(), 0.99);
}

TEST(SlidingWindow, BlankWindowsGoThroughTheModelOnceForEachValue) {
  Image image({10, 1, 1}, 1);
  image.voxels = {-3, -3, 5, 5.1F, -3, -3, -3, -3, 0, 0};
  for (const std::int64_t batch_size : {1, 4}) {
    std::int64_t seen = 0;
    const Predictor model = voxel_model([&](const at::Tensor& batch) {
      seen += batch.size(0);
      return batch;
    });
    EXPECT_TRUE(
        all_slices(image, model, {.patch = {2, 1, 1}, .overlap = 0, .batch_size = batch_size}).equal(as_tensor(image)));
    EXPECT_EQ(seen, 3);
  }
}

at::Tensor is_high(const at::Tensor& voxels) { return voxels[0] > 5; }

TEST(SlidingWindow, OverPlainBackgroundItTakesTheFewestWindowsThatCoverTheImage) {
  const Image image = noise_image({24, 16, 32}, 1);
  std::int64_t windows = 0;
  const Predictor copy = voxel_model([&](const at::Tensor& batch) {
    windows += batch.size(0);
    return batch;
  });
  const at::Tensor logits = all_slices(image, copy, {.patch = {8, 8, 8}, .batch_size = 5, .find_doubt = is_high});
  EXPECT_TRUE(logits.allclose(as_tensor(image), 0, 1e-5));
  EXPECT_EQ(windows, 3 * 2 * 4);
}

// The model marks the voxels that a window has at least an eighth of its size away from its border.
TEST(SlidingWindow, EachDoubtfulVoxelGetsAWindowInWhichItIsFarFromTheBorder) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    Random random{Key(seed)};
    const auto up_to = [&](std::int64_t most) { return 1 + static_cast<std::int64_t>(random.below(most)); };
    const Int3 patch{8 * up_to(2), 16, seed % 3 == 0 ? 1 : 8 * up_to(2)};
    Image image = noise_image({4 + up_to(50), 4 + up_to(50), 4 + up_to(50)}, 1);
    std::set<float> spots;
    for (int i = 0; i < 30; ++i) {
      const auto within = [&](int axis) { return 1 + up_to(image.shape[axis] - 4); };
      float& voxel = image.voxels[offset_of(image.shape, within(0), within(1), within(2))];
      if (voxel < 10) spots.insert(voxel = static_cast<float>(10 + i));
    }
    const Predictor copy = voxel_model([&](const at::Tensor& batch) {
      at::Tensor core = batch;
      for (int axis = 0; axis < 3; ++axis)
        core = core.slice(4 - axis, patch[axis] / 8, patch[axis] - (patch[axis] / 8));
      const at::Tensor seen = core.masked_select(core > 5);
      for (const float spot : std::span(seen.const_data_ptr<float>(), seen.numel())) spots.erase(spot);
      return batch;
    });
    const at::Tensor logits = all_slices(image, copy, {.patch = patch, .batch_size = up_to(6), .find_doubt = is_high});
    EXPECT_TRUE(logits.allclose(as_tensor(image), 1e-5, 1e-5)) << seed;
    EXPECT_THAT(spots, testing::IsEmpty()) << seed;
    EXPECT_TRUE(logits.equal(all_slices(image, copy, {.patch = patch, .sums_on_host = true, .find_doubt = is_high})))
        << seed;
  }
}

TEST(WindowSchedule, ALargeImageIsTakenInBandsSoThatItsFirstSlicesAreSoonFinal) {
  WindowSchedule schedule({512, 512, 512}, {128, 128, 128}, 0.5, /*is_adaptive=*/true);
  for (const std::int64_t start : {64, 192, 320}) {
    EXPECT_EQ(schedule.next_pass().size(), 16);
    EXPECT_THAT(schedule.next_pass(), testing::IsEmpty());
    EXPECT_EQ(schedule.next_start(), start);
  }
}

TEST(Ensemble, AveragesMembersAndMirrorsEachViewBack) {
  Image patch({2, 1, 1}, 1);
  patch.voxels = {1, 3};
  const Predictor copy{
      .run = [](const at::Tensor& batch) { return NetworkOutput{{batch}, batch.flatten(1).slice(1, 0, 1)}; }};
  const Predictor left_only{.run = [](const at::Tensor& batch) {
    const at::Tensor logits = batch.clone();
    logits.select(-1, 1).zero_();
    return NetworkOutput{{logits}, logits.flatten(1).slice(1, 1)};
  }};
  int passes = 0;
  const NetworkOutput output =
      as_ensemble({copy, left_only}, {0, 2}, [&] { ++passes; }).run(as_tensor(patch).unsqueeze(0));
  EXPECT_EQ(passes, 8);
  EXPECT_EQ(output.voxel_logits[0].flatten()[0].item<float>(), 0.75);
  EXPECT_EQ(output.voxel_logits[0].flatten()[1].item<float>(), 2.25);
  EXPECT_EQ(output.head_logits.item<float>(), 1);
}

TEST(ResampleLogits, GivesWhatResamplingTheWholeImageGives) {
  using enum Interpolation;
  const Image image = noise_image({5, 4, 7}, 2);
  for (const Int3& shape : {Int3{9, 3, 16}, Int3{5, 4, 2}}) {
    for (const Interpolations& methods :
         {Interpolations{linear, linear, linear}, {nearest, linear, linear}, {linear, linear, nearest}}) {
      std::vector<at::Tensor> slices;
      resample_logits(
          image.shape, shape, methods, [&](std::int64_t z) { return as_tensor(image).select(1, z); },
          [&](std::int64_t, const at::Tensor& slice) { slices.push_back(slice); });
      EXPECT_TRUE(at::stack(slices, 1).allclose(as_tensor(resample(image, shape, methods)), 0, 1e-5));
    }
  }
}

TEST(Ensemble, PadsWithAirIfAnyMemberDoes) {
  Plan with_air;
  with_air.parts["padding"] = Json::array({-0.5});
  EXPECT_EQ(common_plan(Plan(), with_air).parts, with_air.parts);
  EXPECT_EQ(common_plan(with_air, Plan()).parts, with_air.parts);
}

TEST(Ensemble, TakesTheMilderPostprocessingOfEachClass) {
  const auto plan_with = [](const std::string& steps) {
    Plan plan;
    plan.postprocessing = from_line(steps).get<std::vector<Json>>();
    return plan;
  };
  const Plan mild =
      plan_with(R"([{"class": "a", "least_volume": 4, "least_probability": 0.7}, {"class": "b", "least_volume": 4}])");
  const Plan strict = plan_with(R"([{"class": "a", "least_volume": 4, "least_probability": 0.8},
      {"class": "b", "least_volume": 4, "least_probability": 0}, {"class": "c", "least_volume": 4}])");
  EXPECT_EQ(Json(common_plan(strict, mild).postprocessing), Json(mild.postprocessing));
  EXPECT_EQ(Json(common_plan(mild, strict).postprocessing), Json(mild.postprocessing));
}

}  // namespace
}  // namespace trainer
