#include <future>

#include "sampling/loader.h"
#include "tests/support.h"

namespace trainer {
namespace {

const AugmentConfig no_change{0, 0, 0, 0, 0, 0, 0, 0, 0, 0};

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

  Sample sample(std::uint64_t seed, const AugmentConfig& augment, const Int3& patch = {16, 16, 16}) const {
    const PreparedCase prepared{.image = image, .label = mask, .foreground = {points}};
    return make_sample(prepared, {}, {.on_foreground = true, .seed = seed}, {.patch = patch}, augment);
  }

  Image image{{40, 36, 32}, 1};
  Mask mask{image.shape, 1};
  std::vector<std::int64_t> points;
};

TEST_F(BoxCase, ImageAndLabelMoveTogether) {
  AugmentConfig spatial = no_change;
  spatial.rotate = spatial.zoom = 1;
  spatial.mirror = 0.5;
  for (std::uint64_t seed = 0; seed < 50; ++seed) {
    const Sample made = sample(seed, spatial);
    EXPECT_GT(std::ranges::count(made.label.voxels, 1), 20);
    for (std::size_t i = 0; i < made.image.voxels.size(); ++i) {
      // The nearest voxel has at least an eighth of the trilinear weight.
      ASSERT_LE(std::abs(made.image.voxels[i] - static_cast<float>(made.label.voxels[i])), 0.876);
    }
  }
}

TEST_F(BoxCase, AScanSmallerThanThePatchLiesWhollyInside) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    EXPECT_EQ(std::ranges::count(sample(seed, no_change, {48, 48, 48}).image.voxels, 1), std::ssize(points));
  }
}

TEST_F(BoxCase, EachChangeActsAloneAndRepeatsExactly) {
  Random(Key(0)).fill_normal(image.voxels, 1);
  using A = AugmentConfig;
  for (const auto change : {&A::rotate, &A::zoom, &A::mirror, &A::noise, &A::blur, &A::brightness, &A::contrast,
                            &A::low_resolution, &A::gamma, &A::inverted_gamma}) {
    AugmentConfig augment = no_change;
    augment.*change = 1;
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

TEST_F(BoxCase, ACaseWithoutForegroundGivesASampleAllTheSame) {
  const Mask empty(image.shape, 1);
  const Sample made =
      make_sample({.image = image, .label = empty}, {}, {.on_foreground = true}, {.patch = {8, 8, 8}}, {});
  EXPECT_EQ(made.label, Mask({8, 8, 8}, 1));
}

TEST_F(BoxCase, TheHeadIsAskedOnlyWhatThePatchCanShow) {
  const PreparedCase prepared{.image = image, .label = mask, .foreground = {points}};
  const auto answers = [&](const std::vector<std::uint8_t>& labels, const CaseFacts& facts, HeadTarget target) {
    const Plan plan{.labeling = {.targets = {{"a", 1, {1}}, {"b", 2, {2}}}, .with_ignored = true},
                    .head = {target, {"a", "b"}, {1}}};
    return head_answers(labels, prepared, facts, plan);
  };
  EXPECT_THAT(answers({0, 1}, {{true, true}}, HeadTarget::patch), ElementsAre(1, 0));
  EXPECT_THAT(answers({0, 1}, {{true, false}}, HeadTarget::patch), ElementsAre(1, unknown_answer));
  EXPECT_THAT(answers({ignored_class, 1}, {{true, true}}, HeadTarget::patch), ElementsAre(1, unknown_answer));
  EXPECT_THAT(answers({0, 1}, {.case_class = 1}, HeadTarget::whole_case), ElementsAre(0, 1));
  EXPECT_THAT(answers({0, 0}, {.case_class = 1}, HeadTarget::whole_case), testing::Each(unknown_answer));
  EXPECT_THAT(answers({0, 1}, {}, HeadTarget::whole_case), testing::Each(unknown_answer));
}

TEST(CasePool, DrawsByWeight) {
  CasePool pool;
  pool.add(7, 1);
  pool.add(9, 3);
  int nines = 0;
  for (std::uint64_t i = 0; i < 4000; ++i) nines += pool.draw(Key(i)) == 9 ? 1 : 0;
  EXPECT_NEAR(nines, 3000, 90);
}

TEST(DrawBatch, AQuarantineChangesOnlyThatCasesDraws) {
  Config config;
  config.train.batch_size = 6;
  CasePool cases;
  for (std::size_t i = 0; i < 4; ++i) cases.add(i, 1);
  for (std::int64_t step = 1; step < 30; ++step) {
    const auto all = draw_batch(config, 0, step, cases, [](std::size_t) { return true; });
    const auto some = draw_batch(config, 0, step, cases, [](std::size_t index) { return index != 2; });
    EXPECT_EQ(std::ranges::count(all, true, &Draw::on_foreground), 2);
    EXPECT_NE(all, draw_batch(config, 1, step, cases, [](std::size_t) { return true; }));
    for (std::size_t slot = 0; slot < all.size(); ++slot) {
      EXPECT_NE(some[slot].case_index, 2);
      EXPECT_EQ(all[slot] == some[slot], all[slot].case_index != 2);
    }
  }
}

TEST(Loader, GivesEachDrawItsOwnSampleOrErrorWithAnyThreads) {
  for (const int threads : {0, 1, 5}) {
    Loader loader(threads, [](const Draw& draw) {
      if (draw.step % 7 == 0) throw std::range_error("bad");
      return Sample{.draw = draw};
    });
    for (std::int64_t step = 1; step < 300; ++step) {
      loader.expect({{.step = step}, {.step = step + 1}, {.step = step + 2, .seed = static_cast<std::uint64_t>(step)}});
      if (step % 7 == 0) {
        EXPECT_THROW(loader.take({.step = step}, 60s), std::range_error);
      } else {
        EXPECT_EQ(loader.take({.step = step}, 60s).value().draw, Draw{.step = step});
      }
    }
  }
}

TEST(Loader, EndsThoughAThreadIsStuck) {
  std::promise<void> release;
  const auto entered = std::make_shared<std::atomic<bool>>();
  {
    Loader loader(1, [entered, gate = release.get_future().share()](const Draw&) {
      *entered = true;
      gate.wait();
      return Sample();
    });
    loader.expect({Draw()});
    ASSERT_TRUE(eventually([&] { return entered->load(); }));
    EXPECT_FALSE(loader.take(Draw(), 1ms));
  }
  release.set_value();
  EXPECT_TRUE(eventually([&] { return entered.use_count() == 1; }));
}

}  // namespace
}  // namespace trainer
