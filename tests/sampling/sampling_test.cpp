#include <future>

#include "sampling/loader.h"
#include "tests/support.h"

namespace trainer {
namespace {

TEST(CasePool, DrawsByWeight) {
  CasePool pool;
  pool.add(7, 1);
  pool.add(9, 3);
  int nines = 0;
  for (std::uint64_t i = 0; i < 4000; ++i) nines += pool.draw(Key(i)) == 9 ? 1 : 0;
  EXPECT_NEAR(nines, 3000, 90);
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
