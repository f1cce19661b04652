#include "device/tensors.h"
#include "sampling/placement.h"
#include "task/segmentation/metrics.h"
#include "task/segmentation/sampling.h"
#include "task/segmentation/segment.h"
#include "tests/support.h"

namespace trainer {
namespace {

const Mask& mask_of(const Sample& sample) { return std::get<Mask>(sample.targets.at("mask")); }

const Augmentation no_change = Augmentation{.rotate = 0,
                                            .zoom = 0,
                                            .mirror = 0,
                                            .noise = 0,
                                            .blur = 0,
                                            .brightness = 0,
                                            .contrast = 0,
                                            .low_resolution = 0,
                                            .gamma = 0,
                                            .inverted_gamma = 0,
                                            .overhang = false}
                                   .resolved();

// A bright box, off centre, that is labelled 1.
class BoxCase : public testing::Test {
 protected:
  BoxCase() {
    for (int i = 0; i < 6 * 8 * 10; ++i) {
      points.push_back(offset_of(image.shape, 30 + (i % 6), 20 + (i / 6 % 8), 3 + (i / 48)));
      image.voxels[points.back()] = 1;
      mask.voxels[points.back()] = 1;
    }
  }

  static SegmentationPlan plan_with(const Int3& patch) {
    SegmentationPlan plan;
    plan.patch = patch;
    return plan;
  }

  Sample sample(std::uint64_t seed, const Augmentation& augment, const Int3& patch = {16, 16, 16}) const {
    const PreparedCase prepared{.image = image, .label = mask, .foreground = {points}};
    return make_patch(prepared, {}, {.on_foreground = true, .seed = seed}, plan_with(patch), augment);
  }

  Image image{{40, 36, 32}, 1};
  Mask mask{image.shape, 1};
  std::vector<std::int64_t> points;
};

TEST_F(BoxCase, ImageAndLabelMoveTogether) {
  Augmentation spatial = no_change;
  spatial.rotate = spatial.zoom = 1;
  spatial.mirror = 0.5;
  spatial.stretch = spatial.translate = 0.15;
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    const Sample made = sample(seed, spatial);
    EXPECT_GT(std::ranges::count(mask_of(made).voxels, 1), 20);
    for (std::size_t i = 0; i < made.image.voxels.size(); ++i) {
      // The nearest voxel has at least an eighth of the trilinear weight.
      ASSERT_LE(std::abs(made.image.voxels[i] - static_cast<float>(mask_of(made).voxels[i])), 0.876);
    }
  }
}

TEST_F(BoxCase, OnlyAScaledPatchIsStretchedAndTranslatedAndOnlyInItsPlane) {
  Augmentation augment = no_change;
  augment.zoom_range = Range{1, 1};
  augment.stretch = 0.25;
  augment.translate = 0.1;
  augment.rotate_axes = std::vector{2};
  const auto place = [&](std::uint64_t seed) {
    return draw_placement({.image = image, .label = mask}, image.shape, false, augment, Key(seed));
  };
  EXPECT_EQ(place(0).axes, Placement().axes);
  EXPECT_EQ(place(0).origin, Real3());

  augment.zoom = 1;
  std::vector<double> widths;
  std::vector<double> shifts;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const auto [origin, axes] = place(seed);
    EXPECT_NE(axes[0][0], axes[1][1]);
    EXPECT_EQ(std::pair(origin[2], axes[2][2]), std::pair(0.0, 1.0));
    widths.push_back(axes[0][0]);
    shifts.push_back((origin[0] + (19.5 * (axes[0][0] - 1))) / 39);
  }
  EXPECT_NEAR(std::ranges::min(widths), 0.8, 0.01);
  EXPECT_NEAR(std::ranges::max(widths), 1.25, 0.01);
  EXPECT_NEAR(std::ranges::min(shifts), -0.1, 0.005);
  EXPECT_NEAR(std::ranges::max(shifts), 0.1, 0.005);
}

TEST_F(BoxCase, AScanSmallerThanThePatchLiesWhollyInside) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    EXPECT_EQ(std::ranges::count(sample(seed, no_change, {48, 48, 48}).image.voxels, 1), std::ssize(points));
  }
}

TEST_F(BoxCase, EachChangeActsAloneAndRepeatsExactly) {
  Random(Key(0)).fill_normal(image.voxels, 1);
  using A = Augmentation;
  using Probability = std::variant<double A::*, Auto<double> A::*>;
  for (const Probability& change :
       std::vector<Probability>{&A::rotate, &A::zoom, &A::mirror, &A::noise, &A::blur, &A::brightness, &A::contrast,
                                &A::low_resolution, &A::gamma, &A::inverted_gamma}) {
    Augmentation augment = no_change;
    std::visit([&](auto member) { augment.*member = 1; }, change);
    int changed = 0;
    for (std::uint64_t seed = 0; seed < 12; ++seed) {
      const Image made = sample(seed, augment).image;
      EXPECT_EQ(made, sample(seed, augment).image);
      EXPECT_TRUE(std::ranges::all_of(made.voxels, [](float value) { return std::abs(value) < 10; }));
      changed += made == sample(seed, no_change).image ? 0 : 1;
    }
    EXPECT_GE(changed, 3);
  }
}

TEST_F(BoxCase, OnlyAPatchThatMayOverhangReachesPastTheScansEdge) {
  std::ranges::fill(image.voxels, 1.0F);
  const auto padding_with = [&](bool overhang) {
    Augmentation augment = no_change;
    augment.overhang = overhang;
    return std::ranges::count(sample(1, augment, image.shape).image.voxels, 0.0F);
  };
  EXPECT_EQ(padding_with(false), 0);
  EXPECT_GT(padding_with(true), 0);
}

TEST_F(BoxCase, APatchThatIsLargerThanTheScanHasThePlansPadding) {
  SegmentationPlan plan = plan_with({48, 36, 32});
  plan.preprocessing.channels.resize(1);
  plan.parts["padding"] = Json::array({-7});
  const Sample made = make_patch({.image = image, .label = mask}, {}, {}, plan, no_change);
  EXPECT_EQ(std::ranges::count(made.image.voxels, -7.0F), 8 * 36 * 32);
}

TEST_F(BoxCase, ACaseWithoutForegroundGivesASampleAllTheSame) {
  const Mask empty(image.shape, 1);
  const Sample made = make_patch({.image = image, .label = empty}, {}, {.on_foreground = true}, plan_with({8, 8, 8}),
                                 Augmentation().resolved());
  EXPECT_EQ(mask_of(made), Mask({8, 8, 8}, 1));
}

TEST_F(BoxCase, TheHeadIsAskedOnlyWhatThePatchCanShow) {
  const PreparedCase prepared{.image = image, .label = mask, .foreground = {points}};
  const auto targets = [&](const std::vector<std::uint8_t>& labels, const CaseAnnotation& annotation, HeadType target) {
    SegmentationPlan plan;
    plan.head = {target, {"a", "b"}, {1}};
    plan.labeling = {.targets = {{"a", 1, {1}}, {"b", 2, {2}}}, .with_ignored = true};
    return head_targets(labels, prepared, annotation, plan);
  };
  EXPECT_THAT(targets({0, 1}, {{true, true}}, HeadType::multi_label), ElementsAre(1, 0));
  EXPECT_THAT(targets({0, 1}, {{true, false}}, HeadType::multi_label), ElementsAre(1, unknown_target));
  EXPECT_THAT(targets({ignored_class, 1}, {{true, true}}, HeadType::multi_label), ElementsAre(1, unknown_target));
  EXPECT_THAT(targets({0, 1}, {.case_class = 1}, HeadType::single_label), ElementsAre(0, 1));
  EXPECT_THAT(targets({0, 0}, {.case_class = 1}, HeadType::single_label), testing::Each(unknown_target));
  EXPECT_THAT(targets({0, 1}, {}, HeadType::single_label), testing::Each(unknown_target));
}

TEST(DrawBatch, AQuarantineChangesOnlyThatCasesDraws) {
  CasePool cases;
  for (std::size_t i = 0; i < 4; ++i) cases.add(i, 1);
  for (std::int64_t step = 1; step < 30; ++step) {
    const auto all = draw_patches({0, 0, step, 6, cases, [](std::size_t) { return true; }}, 1.0 / 3);
    const auto some = draw_patches({0, 0, step, 6, cases, [](std::size_t index) { return index != 2; }}, 1.0 / 3);
    EXPECT_EQ(std::ranges::count(all, true, &Draw::on_foreground), 2);
    EXPECT_NE(all, draw_patches({0, 1, step, 6, cases, [](std::size_t) { return true; }}, 1.0 / 3));
    for (std::size_t slot = 0; slot < all.size(); ++slot) {
      EXPECT_NE(some[slot].case_index, 2);
      EXPECT_EQ(all[slot] == some[slot], all[slot].case_index != 2);
    }
  }
}

TEST(ChooseClasses, FollowsTheActivation) {
  const auto choose = [](Activation activation, const std::vector<float>& values) {
    const at::Tensor classes = choose_classes(borrow(values.data(), {std::ssize(values) / 3, 3}, at::kFloat),
                                              {.targets = {{"a", 1, {}}, {"b", 2, {}}}, .activation = activation});
    return std::vector(classes.const_data_ptr<std::uint8_t>(), classes.const_data_ptr<std::uint8_t>() + 3);
  };
  EXPECT_THAT(choose(Activation::softmax, {5, 0, 0, 4, 2, 1, 3, 1, 2}), ElementsAre(0, 1, 2));
  // In the last voxel each target is less likely than not, yet more likely than the background.
  EXPECT_THAT(choose(Activation::sigmoid, {-1, 9, -0.3F, -4, 2, -0.2F}), ElementsAre(0, 1, 2));
  EXPECT_THAT(choose(Activation::regions, {1, 9, -0.3F, -4, 2, -0.2F}), ElementsAre(1, 2, 0));
}

TEST(Metrics, AreAveragedByDatasetAndRankedForTheHead) {
  const auto scored = [](const char* dataset, double dice, double probability, const Json& answer) {
    return Json{{"dataset", dataset},
                {"classes", {{"1", {{"dice", dice}}}}},
                {"probabilities", {{"x", probability}}},
                {"answers", {{"x", answer}}}};
  };
  const Json summary = summarize_masks({{"a", scored("one", 1, 0.9, true)},
                                        {"b", scored("one", 0.5, 0.2, true)},
                                        {"c", scored("two", 0, 0.5, false)},
                                        {"d", scored("two", 0.5, 0, nullptr)}});
  EXPECT_EQ(summary["datasets"]["one"]["mean_dice"], 0.75);
  EXPECT_EQ(summary["datasets"]["two"]["mean_dice"], 0.25);
  EXPECT_EQ(summary["classification"]["x"], (Json{{"auc", 0.5}, {"positives", 2}, {"negatives", 1}}));
}

TEST(Metrics, AClassThatNeitherMaskHasDoesNotCount) {
  const Json summary = summarize_masks({{"a", Json::parse(R"({"classes": {"1": {"dice": 1}, "2": {"dice": 0}}})")},
                                        {"b", Json::parse(R"({"classes": {"1": {"dice": 0.5}}})")},
                                        {"c", Json::parse(R"({"classes": {}})")}});
  EXPECT_EQ(summary["classes"]["1"]["dice"], 0.75);
  EXPECT_EQ(summary["classes"]["2"]["cases"], 1);
  EXPECT_EQ(summary["mean_dice"], 0.375);
  EXPECT_TRUE(summary["cases"]["c"]["mean_dice"].is_null());
}

}  // namespace
}  // namespace trainer
