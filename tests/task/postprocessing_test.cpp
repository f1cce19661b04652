#include "task/segmentation/postprocessing.h"

#include "tests/support.h"

namespace trainer {
namespace {

Labeling organ_and_lesions(Activation activation) {
  return {.values = {0, 1, 4}, .targets = {{"organ", 1, {1}}, {"lesions", 2, {2}}}, .activation = activation};
}

Json dice_of(double organ, double lesions) { return {{"1", {{"dice", organ}}}, {"4", {{"dice", lesions}}}}; }

CaseMetrics two_cases() {
  return {{"changed", {{"classes", dice_of(0.5, 0.75)}, {"postprocessed", dice_of(0.875, 0.25)}}},
          {"unchanged", {{"classes", dice_of(1, 1)}}}};
}

TEST(Postprocessing, IsKeptOnlyForTheClassesThatItHelps) {
  CaseMetrics results = two_cases();
  EXPECT_THAT(choose_postprocessing(results, organ_and_lesions(Activation::softmax)), ElementsAre(0));
  EXPECT_EQ(results["changed"], Json({{"classes", dice_of(0.875, 0.75)}}));
  EXPECT_EQ(results["unchanged"], Json({{"classes", dice_of(1, 1)}}));
}

TEST(Postprocessing, RegionsGetItAllOrNone) {
  CaseMetrics results = two_cases();
  EXPECT_TRUE(choose_postprocessing(results, organ_and_lesions(Activation::regions)).empty());
  EXPECT_EQ(results["changed"], Json({{"classes", dice_of(0.5, 0.75)}}));
  results["changed"]["postprocessed"] = dice_of(0.875, 0.625);
  EXPECT_THAT(choose_postprocessing(results, organ_and_lesions(Activation::regions)), ElementsAre(0, 1));
}

TEST(Postprocessing, AStepFromALaterReleaseIsRefused) {
  const Labeling labeling = organ_and_lesions(Activation::softmax);
  Plan plan;
  plan.postprocessing = postprocessing_steps(labeling, {{.target = 1}, {.target = 0, .least_volume = 8}});
  plan.source = "model";
  EXPECT_THAT(cleanups_of(plan, labeling), ElementsAre(testing::FieldsAre(1, INFINITY), testing::FieldsAre(0, 8)));
  plan.postprocessing[0]["step"] = "fill_holes";
  EXPECT_THAT(error_of([&] { cleanups_of(plan, labeling); }), HasSubstr("fill_holes"));
}

}  // namespace
}  // namespace trainer
