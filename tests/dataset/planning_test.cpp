#include "dataset/planning.h"

#include "dataset/parallel.h"
#include "dataset/split.h"
#include "tests/support.h"

namespace trainer {
namespace {

std::vector<CheckedCase> cases_of(int count, const Int3& shape, const Real3& spacing) {
  std::vector<CheckedCase> cases;
  cases.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i)
    cases.push_back({.files = {.id = fmt::format("case_{}", i)}, .survey = {.shape = shape, .spacing = spacing}});
  return cases;
}

Plan plan_for(const std::vector<CheckedCase>& cases, Config& config) {
  return plan_run({.preprocessing = {.channels = {{}}}, .labeling = {.values = {0, 1, 2}, .targets = {{}, {}}}}, cases,
                  std::ssize(cases), config);
}

TEST(Planning, GivesNnUNetsPlanForHippocampus) {
  Config config{.device = "cuda:0"};
  const Plan plan = plan_for(cases_of(260, {36, 50, 35}, {1, 1, 1}), config);
  EXPECT_THAT(plan.patch, ElementsAre(40, 56, 40));
  EXPECT_THAT(config.model.features.value(), ElementsAre(32, 64, 128, 256));
  EXPECT_EQ(config.train.batch_size, 9);
  EXPECT_EQ(config.train.steps, 250'000);
  EXPECT_EQ(config.train.optimizer, OptimizerKind::sgd);
}

TEST(Planning, LeavesThickSlicesAloneUntilTheOtherAxesCatchUp) {
  Config config{.device = "cuda:0"};
  const Plan plan = plan_for(cases_of(30, {320, 320, 20}, {0.625, 0.625, 3.6}), config);
  EXPECT_THAT(plan.stages[0].kernel, ElementsAre(3, 3, 1));
  EXPECT_THAT(plan.stages[1].stride, ElementsAre(2, 2, 1));
  EXPECT_THAT(plan.stages[2].kernel, ElementsAre(3, 3, 3));
  EXPECT_THAT(plan.stages[3].stride, ElementsAre(2, 2, 2));
}

TEST(Planning, AResolvedConfigPlansTheSame) {
  Random random(Key(6));
  for (int i = 0; i < 60; ++i) {
    const auto cases = cases_of(5, {1 + random.below(600), 1 + random.below(600), 1 + random.below(200)},
                                {random.uniform(0.5, 1), random.uniform(0.5, 1), random.uniform(0.5, 6)});
    Config config{.device = i % 2 == 0 ? "cpu" : "cuda:0",
                  .model = {.encoder = i % 3 == 0 ? Encoder::residual : Encoder::plain}};
    const Json first = plan_for(cases, config);
    ASSERT_EQ(Json(plan_for(cases, config)), first);
  }
}

TEST(Planning, APatchThatCannotBeHalvedNamesOneThatCan) {
  Config config{.device = "cpu", .train = {.patch_size = Int3{41, 56, 40}}};
  EXPECT_THAT(error_of([&] { plan_for(cases_of(5, {36, 50, 35}, {1, 1, 1}), config); }), HasSubstr("Use [48, 56, 40]"));
}

TEST(Split, EachCaseIsValidatedInOneFoldAndABadOneMovesNoOther) {
  const auto cases = cases_of(23, {}, {});
  auto with_fault = cases;
  with_fault[0].fault = "bad";
  std::vector<int> validated(cases.size());
  for (int fold = 0; fold < fold_count; ++fold) {
    const auto records = split_cases(cases, fold);
    EXPECT_NEAR(static_cast<double>(std::ranges::count(records, Role::validation, &CaseRecord::role)), 4.5, 0.5);
    for (std::size_t i = 0; i < cases.size(); ++i) {
      validated[i] += records[i].role == Role::validation ? 1 : 0;
      EXPECT_EQ(split_cases(with_fault, fold)[i].role, i == 0 ? Role::left_out : records[i].role);
    }
  }
  EXPECT_THAT(validated, testing::Each(1));
  EXPECT_THAT(error_of([] { split_cases(cases_of(1, {}, {}), 0); }), HasSubstr("set data.fold to all"));
}

TEST(ForEachCase, VisitsEachOnceAndPassesOnAnError) {
  std::vector<int> visits(200);
  for_each_case("testing", visits.size(), 0, 1h, [&](std::size_t i) { ++visits[i]; });
  EXPECT_THAT(visits, testing::Each(1));
  EXPECT_THROW(for_each_case("testing", 200, 0, 1h, [](std::size_t) { throw std::range_error("bad"); }),
               std::range_error);
}

}  // namespace
}  // namespace trainer
