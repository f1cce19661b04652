#include "cache/case_store.h"
#include "tests/support.h"

namespace trainer {
namespace {

void write_case(const fs::path& path) {
  Image image({4, 3, 2}, 1);
  image.voxels[5] = 42;
  const Mask mask(image.shape, 1);
  const std::vector<std::int64_t> points{5};
  write_prepared_case(
      path,
      {.image = image, .source_grid = {.shape = image.shape}, .label = mask, .truth = mask, .foreground = {points}});
}

TEST(CaseStore, ThreadsShareOneRebuild) {
  const TempFolder folder;
  std::atomic<int> rebuilds = 0;
  CaseStore store({{.name = "a", .path = folder / "a"}}, [&](std::size_t, const std::string&) {
    ++rebuilds;
    write_case(folder / "a");
  });
  std::vector<std::jthread> threads(4);
  for (auto& thread : threads) thread = std::jthread([&] { EXPECT_EQ(store.open(0).image.voxels[5], 42); });
  threads.clear();
  EXPECT_EQ(rebuilds, 1);
}

TEST(CaseStore, ACaseThatCannotBeRebuiltIsNotTriedForEachSample) {
  const TempFolder folder;
  int rebuilds = 0;
  CaseStore store({{.name = "a", .path = folder / "a"}}, [&](std::size_t, const std::string&) {
    ++rebuilds;
    throw BadCase("a", "preparing", "broken");
  });
  EXPECT_THROW(store.open(0), BadCase);
  EXPECT_THROW(store.open(0), BadCase);
  EXPECT_EQ(rebuilds, 1);
}

TEST(CacheProperty, ADamagedEntryIsAlwaysRebuiltAndNeverServed) {
  const TempFolder folder;
  write_case(folder / "a");
  const std::string whole = read_file(folder / "a");
  Random random(Key(4));
  for (int i = 0; i < 2000; ++i) {
    const std::string damaged = mutate(whole, random);
    bool rebuilt = false;
    CaseStore store({{.name = "a", .path = folder.write("a", damaged)}}, [&](std::size_t, const std::string&) {
      rebuilt = true;
      folder.write("a", whole);
    });
    const std::string unverified = error_of([&] { read_prepared_case(MappedFile(folder / "a"), "a", Verify::never); });
    ASSERT_TRUE(unverified == "no error" || unverified.starts_with("65: a: ")) << unverified;
    ASSERT_EQ(store.open(0).image.voxels[5], 42);
    ASSERT_EQ(rebuilt, damaged != whole);
  }
}

}  // namespace
}  // namespace trainer
