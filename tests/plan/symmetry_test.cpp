#include "plan/symmetry.h"

#include "base/random.h"
#include "image/thumbnail.h"
#include "tests/support.h"

namespace trainer {
namespace {

// Round subjects of many sizes, each with a bright patch somewhere and a label at `label`, which is a fraction of the
// extent. Their brightness rises by `slope` along each axis.
std::vector<CheckedCase> cases_with(int count, const Real3& slope, const Real3& label = {0.5, 0.5, 0.5}) {
  std::vector<CheckedCase> cases;
  for (Random random{Key(count)}; std::ssize(cases) < count;) {
    Image image({9 + random.below(9), 9 + random.below(9), 9 + random.below(9)}, 1);
    const Real3 spot{random.uniform(), random.uniform(), random.uniform()};
    Fingerprint fingerprint{.shape = image.shape, .spacing = {1, 2, 3}, .nonzero = Box::whole(image.shape)};
    for (int axis = 0; axis < 3; ++axis) {
      const auto size = static_cast<double>(image.shape[axis]);
      fingerprint.geometry[1].centroid[axis] = label[axis] * (size - 1) * fingerprint.spacing[axis];
      for (std::int64_t i = 0; i < std::ssize(image.voxels); ++i) {
        const double place = (static_cast<double>(place_of(image.shape, i)[axis]) + 0.5) / size;
        const double patch = std::abs(place - spot[axis]) < 0.2 ? 0.1 : 0;
        image.voxels[i] += static_cast<float>((slope[axis] * place) - std::abs(place - 0.5) + patch);
      }
    }
    fingerprint.channels.resize(1);
    fingerprint.thumbnail = thumbnail_of(image, fingerprint.nonzero);
    cases.push_back({.fingerprint = fingerprint});
  }
  return cases;
}

TEST(Symmetry, AnAxisAlongWhichAllImagesDarkenHasADirection) {
  for (const int count : {5, 16, 200}) {
    EXPECT_THAT(symmetric_axes(cases_with(count, {0, 0, 0})), ElementsAre(0, 1, 2)) << count;
    EXPECT_THAT(symmetric_axes(cases_with(count, {0, -0.5, 0})), ElementsAre(0, 2)) << count;
    EXPECT_THAT(symmetric_axes(cases_with(count, {0.5, 0, 0.5})), ElementsAre(1)) << count;
  }
}

TEST(Symmetry, ALabelThatKeepsToOneSideGivesItsAxisADirection) {
  std::vector<CheckedCase> cases = cases_with(20, {}, {0.3, 0.52, 0.5});
  EXPECT_THAT(symmetric_axes(cases), ElementsAre(1, 2));
  std::ranges::copy(cases_with(10, {}, {0.7, 0.52, 0.5}), std::back_inserter(cases));
  EXPECT_THAT(symmetric_axes(cases), ElementsAre(0, 1, 2));
  for (CheckedCase& each : std::span(cases).last(10)) each.files.dataset = 1;
  EXPECT_THAT(symmetric_axes(cases), ElementsAre(1, 2)) << "the same value may be another organ there";
}

TEST(Symmetry, BlankImagesShowNone) {
  std::vector<CheckedCase> cases = cases_with(40, {0, 0.5, 0});
  for (CheckedCase& each : std::span(cases).first(30)) std::ranges::fill(each.fingerprint.thumbnail, 0.0F);
  EXPECT_THAT(symmetric_axes(cases), ElementsAre(0, 2));
}

TEST(Symmetry, FourCasesAreTooFewToTell) { EXPECT_THAT(symmetric_axes(cases_with(4, {})), IsEmpty()); }

TEST(Symmetry, FollowsTheAxesOfAFingerprintThatIsTurned) {
  std::vector<CheckedCase> cases = cases_with(12, {0.5, 0, 0});
  for (CheckedCase& each : cases) {
    each.fingerprint.has_orientation = true;
    each.fingerprint.axes = "RAS";
    each.fingerprint.turn_to("PSL");
  }
  EXPECT_THAT(symmetric_axes(cases), ElementsAre(0, 1));
}

TEST(Thumbnail, OfAMirroredImageIsTheMirroredThumbnail) {
  const Orientation turn{.source = {2, 0, 1}, .flipped = {true, false, true}};
  for (const Int3& shape : {Int3{1, 2, 3}, Int3{5, 6, 7}, Int3{30, 17, 1}}) {
    Image image(shape, 1);
    Random(Key(1)).fill_normal(image.voxels, 1);
    const Image turned = reorient(image, turn);
    EXPECT_THAT(thumbnail_of(turned, Box::whole(turned.shape)),
                testing::Pointwise(testing::FloatNear(1e-5F),
                                   reorient_thumbnail(thumbnail_of(image, Box::whole(shape)), turn)));
  }
  EXPECT_THAT(thumbnail_of(Image({8, 8, 8}, 1), Box::whole({8, 8, 8})), testing::Each(0));
}

}  // namespace
}  // namespace trainer
