#include "plan/laterality.h"

#include "tests/support.h"

namespace trainer {
namespace {

// In ten cases, between which the patient moves a long way.
ClassOccurrences class_at(const std::string& name, const Real3& place, double volume = 100) {
  ClassOccurrences occurrences{.name = name};
  for (int i = 0; i < 10; ++i) {
    occurrences.by_case[std::to_string(i)] = {.volume = volume,
                                              .centroid = {place[0] + (50 * i), place[1], place[2] - (30 * i)}};
  }
  return occurrences;
}

TEST(Laterality, NamesWithSides) {
  for (const char* name : {"parotid_left", "Parotid_L", "LeftLung", "LT eye", "rib_left_4"}) {
    EXPECT_EQ(side_named_in(name), Side::left) << name;
  }
  for (const char* name : {"Right kidney", "lung-r", "KidneyR"}) EXPECT_EQ(side_named_in(name), Side::right) << name;
  for (const char* name : {"bright", "cleft", "vertebrae_L1", "liver", "label 1", "Posterior", "LIVER"}) {
    EXPECT_FALSE(side_named_in(name)) << name;
  }
}

TEST(Laterality, APairIsFoundAlongItsOwnAxisWhateverItsNames) {
  for (const auto& [first, second] : {std::pair("1", "2"), std::pair("eye_left", "eye_right")}) {
    const auto found = find_laterality(
        {class_at(first, {0, 40, 0}), class_at("3", {0, 0, 0}, 900), class_at(second, {5, -40, 3}, 120)});
    ASSERT_EQ(found.size(), 1);
    EXPECT_EQ(found[0].axis, 1);
    EXPECT_THAT(found[0].classes, ElementsAre(first, second));
    EXPECT_TRUE(found[0].reversed_cases.empty());
  }
}

TEST(Laterality, ClassesThatAreNoMirrorImagesAreNoPair) {
  EXPECT_TRUE(find_laterality({class_at("a", {40, 0, 0}), class_at("larger", {-40, 0, 0}, 400)}).empty());
  EXPECT_TRUE(find_laterality({class_at("a", {40, 0, 0}), class_at("diagonal", {-40, 0, 80})}).empty());
  EXPECT_TRUE(find_laterality({class_at("a", {0, 0, 0}), class_at("around it", {0, 0, 0})}).empty());
}

TEST(Laterality, OrgansAcrossTheBodyAreAPairEvenIfTheyDifferInSizeAndHeight) {
  EXPECT_EQ(find_laterality({class_at("1", {40, 0, 0}), class_at("2", {-40, 0, 35}, 180)}).at(0).axis, 0);
  EXPECT_TRUE(find_laterality({class_at("1", {0, 0, 40}), class_at("2", {0, 0, -40}, 180)}).empty());
}

TEST(Laterality, MirrorNamesAreAPairHoweverManyCasesAreReversed) {
  std::vector classes{class_at("Kidney_R", {40, 0, 0}), class_at("left kidney", {-40, 0, 0})};
  for (const char* name : {"1", "2", "3", "4"}) std::swap(classes[0].by_case[name], classes[1].by_case[name]);
  EXPECT_THAT(find_laterality(classes).at(0).reversed_cases, ElementsAre("1", "2", "3", "4"));
}

TEST(Laterality, TheSidesOfTheHeartAreNotThoseOfTheBody) {
  EXPECT_FALSE(are_mirror_names("left ventricle", "right ventricle"));
  EXPECT_FALSE(has_side_of_body("LeftAtrium"));
  EXPECT_TRUE(are_mirror_names("Left-Lateral-Ventricle", "Right-Lateral-Ventricle"));
  EXPECT_FALSE(are_mirror_names("left lung", "right kidney"));
}

TEST(Laterality, AFewReversedCasesAreNamedAndManyMeanThatThereAreNoSides) {
  std::vector classes{class_at("a", {40, 0, 0}), class_at("b", {-40, 0, 0})};
  std::swap(classes[0].by_case["7"], classes[1].by_case["7"]);
  EXPECT_THAT(find_laterality(classes).at(0).reversed_cases, ElementsAre("7"));
  for (const char* name : {"1", "2", "3"}) std::swap(classes[0].by_case[name], classes[1].by_case[name]);
  EXPECT_TRUE(find_laterality(classes).empty());
}

TEST(Laterality, AClassWithoutItsOtherHalfHasASideByName) {
  EXPECT_EQ(find_laterality({class_at("left kidney", {40, 0, 0})}).at(0).axis, 0);
  const auto lobes = find_laterality({class_at("upper left", {40, 0, 50}), class_at("lower left", {40, 0, -50})});
  EXPECT_EQ(lobes.front().axis, 2);
  EXPECT_EQ(lobes.back().axis, 0);
}

}  // namespace
}  // namespace trainer
