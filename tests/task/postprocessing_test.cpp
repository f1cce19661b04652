#include "checkpoint/upgrade.h"
#include "task/segmentation/postprocessing_choice.h"
#include "tests/support.h"

namespace trainer {
namespace {

Labeling organ_and_lesions(Activation activation = Activation::softmax) {
  return {.values = {0, 1, 4}, .targets = {{"organ", 1, {1}}, {"lesions", 2, {2}}}, .activation = activation};
}

std::vector<std::uint8_t> postprocessed(std::vector<std::uint8_t> row, const std::vector<Cleanup>& steps,
                                        std::vector<float> probabilities = {},
                                        const Labeling& labeling = organ_and_lesions()) {
  Draft draft{.mask = Mask({std::ssize(row), 1, 1}, 1), .probabilities = std::move(probabilities)};
  draft.mask.voxels = std::move(row);
  postprocess(draft, Grid(), labeling, steps);
  return draft.mask.voxels;
}

TEST(Postprocessing, SmallComponentsGoButNeverTheLargest) {
  EXPECT_THAT(postprocessed({1, 1, 1, 0, 1, 1, 0, 1, 2, 0, 2, 2},
                            {{.target = 0, .least_volume = 2}, {.target = 1, .least_volume = 5}}),
              ElementsAre(1, 1, 1, 0, 1, 1, 0, 0, 0, 0, 2, 2));
  EXPECT_THAT(postprocessed({1, 2, 2, 1, 1, 2}, {{.target = 0}, {.target = 1}}), ElementsAre(0, 2, 2, 1, 1, 0));
}

TEST(Postprocessing, ARegionsClassesAreOnePiece) {
  Labeling regions = organ_and_lesions(Activation::regions);
  regions.targets[0].classes = {1, 2};
  EXPECT_THAT(postprocessed({1, 0, 1, 2, 2, 0, 2, 2}, {{.target = 0}}, {}, regions),
              ElementsAre(0, 0, 1, 2, 2, 0, 0, 0));
}

TEST(Postprocessing, WithALeastProbabilityEvenTheLargestGoes) {
  const Cleanup step{.target = 1, .least_volume = 2, .least_probability = 0.8};
  EXPECT_THAT(postprocessed({1, 2, 2, 2, 0, 2, 2, 0, 2}, {step}, {0.5, 0.75, 0.875, 1}),
              ElementsAre(1, 0, 0, 0, 0, 2, 2, 0, 0));
}

TEST(Postprocessing, AStepFromALaterReleaseIsRefused) {
  const std::vector<Cleanup> steps{
      {.target = 1}, {.target = 0, .least_volume = 8}, {.target = 1, .least_volume = 2, .least_probability = 0.0}};
  Plan plan;
  plan.postprocessing = postprocessing_steps(organ_and_lesions(), steps);
  plan.source = "model";
  EXPECT_TRUE(cleanups_of(plan, organ_and_lesions()) == steps);
  plan.postprocessing[0]["step"] = "fill_holes";
  EXPECT_THAT(error_of([&] { cleanups_of(plan, organ_and_lesions()); }), HasSubstr("fill_holes"));
}

Json summary_after_choice(const std::vector<CaseMetrics>& folds, Activation activation = Activation::softmax) {
  Plan plan;
  plan.parts = {{"least_volumes", {8, 4}}, {"sometimes_absent", Json::array({1})}};
  return PostprocessingChoice(plan, organ_and_lesions(activation)).summarize(folds);
}

Json dice_of(double organ, double lesions) { return {{"1", {{"dice", organ}}}, {"4", {{"dice", lesions}}}}; }

// As release 0.3.0 stored them.
CaseMetrics two_cases(double lesions_after) {
  return upgrade_case_results(
             {{"changed", {{"classes", dice_of(0.5, 0.75)}, {"postprocessed", dice_of(0.875, lesions_after)}}},
              {"unchanged", {{"classes", dice_of(1, 1)}}}})
      .get<CaseMetrics>();
}

TEST(PostprocessingChoice, IsKeptOnlyForTheClassesThatItHelps) {
  const Json summary = summary_after_choice({two_cases(0.25)});
  EXPECT_EQ(summary["postprocessing"],
            from_line(R"([{"step":"remove_small_components","class":"organ","least_volume":4}])"));
  EXPECT_EQ(summary["postprocessing_chosen"], "on these cases");
  EXPECT_EQ(summary["cases"]["changed"]["classes"], dice_of(0.875, 0.75));
}

TEST(PostprocessingChoice, RegionsGetItAllOrNone) {
  EXPECT_FALSE(summary_after_choice({two_cases(0.25)}, Activation::regions).contains("postprocessing"));
  EXPECT_EQ(summary_after_choice({two_cases(0.625)}, Activation::regions)["postprocessing"].size(), 2);
}

// The levels 3 to 8 ask for 0.6, 0.7, 0.8, 0.9, 0.95 and 0.97.
CaseMetrics lesion_cases(const std::string& fold, int found, int level_of_false, int level_of_true) {
  CaseMetrics cases;
  Json& ill = cases[fold + "ill"] =
      from_line(R"({"classes": {"4": {"dice": 0.75, "lesions": {"missed": 0, "false": 0, "dice": 0.75}}}})");
  ill["classes"]["4"]["lesions"]["found"] = found;
  Json with_one_lost = ill["classes"]["4"];
  with_one_lost["lesions"].update({{"found", found - 1}, {"missed", 1}});
  ill["alternatives"]["4"][std::to_string(level_of_true)] = with_one_lost;
  cases[fold + "healthy"] = from_line(
      R"({"classes": {"4": {"dice": 0, "spurious": true, "lesions": {"found": 0, "missed": 0, "false": 1}}}})");
  cases[fold + "healthy"]["alternatives"]["4"][std::to_string(level_of_false)] = nullptr;
  return cases;
}

TEST(PostprocessingChoice, AThresholdNeedsEnoughLesionsAndAMarginToThem) {
  const Json summary = summary_after_choice({lesion_cases("", 10, 4, 6)});
  EXPECT_EQ(summary["postprocessing"][0]["least_probability"], 0.7);
  EXPECT_EQ(summary["classes"]["4"]["lesions"]["healthy_marked"], 0);
  EXPECT_EQ(summary["classes"]["4"]["lesions"]["sensitivity"], 1);
  EXPECT_FALSE(summary_after_choice({lesion_cases("", 10, 4, 5)}).contains("postprocessing"));
  EXPECT_FALSE(summary_after_choice({lesion_cases("", 9, 4, 6)}).contains("postprocessing"));
}

TEST(PostprocessingChoice, EachFoldIsScoredWithTheOthersChoice) {
  const Json summary = summary_after_choice({lesion_cases("a ", 10, 3, 8), lesion_cases("b ", 10, 5, 8)});
  EXPECT_EQ(summary["postprocessing"][0]["least_probability"], 0.8);
  EXPECT_EQ(summary["postprocessing_chosen"], "out of fold");
  EXPECT_TRUE(summary["cases"]["a healthy"]["classes"].empty());
  EXPECT_EQ(summary["cases"]["b healthy"]["classes"]["4"]["spurious"], true);
}

}  // namespace
}  // namespace trainer
