#include "base/read_file.h"
#include "tests/checkpoint/store_fixture.h"

namespace trainer {
namespace {

using Kind = Decision::Kind;

// Fails the call with this number, or every call.
class FailingDisk : public FileSystem {
 public:
  void write_file(const fs::path& path, std::span<const Bytes> pieces, Sync sync) override {
    FileSystem::write_file(pass(path), pieces, sync);
  }
  void sync_folder(const fs::path& path) override { FileSystem::sync_folder(pass(path)); }
  void rename(const fs::path& from, const fs::path& to) override { FileSystem::rename(pass(from), to); }

  std::atomic<bool> full = false;
  std::atomic<int> calls_until_failure = 0;

 private:
  fs::path pass(const fs::path& path) {
    if (--calls_until_failure == 0 || full) throw IoError(path, "write", ENOSPC);
    return path;
  }
};

class Store : public testing::Test {
 protected:
  std::vector<std::int64_t> durable_steps() const { return directory.steps(); }

  // Leaves step 10 durable and step 30 staged, as a kill on a full disk does.
  void stage_only() {
    FailingDisk disk;
    Start start(disk, output.path(), config);
    start.save_durably(10);
    disk.full = true;
    start.save(20);
    start.save(30);
    ASSERT_TRUE(eventually([&] { return start.stored == 30 && start.store.failure(); }));
  }

  TempFolder output;
  TempFolder tmpfs;
  CheckpointDirectory directory{real_file_system(), output / "checkpoints"};
  CheckpointConfig config{.every_steps = 10, .keep = 2, .staging = tmpfs.path()};
};

TEST_F(Store, KeepsTheNewestAndTheLastScheduled) {
  Start start(real_file_system(), output.path(), config);
  for (const std::int64_t step : {10, 20, 30}) start.save_durably(step);
  EXPECT_THAT(durable_steps(), ElementsAre(20, 30));
  for (const std::int64_t step : {31, 32, 33}) start.save_durably(step);
  EXPECT_THAT(durable_steps(), ElementsAre(30, 32, 33));
}

TEST_F(Store, OutlastsAFailureOfEachCall) {
  FailingDisk disk;
  Start start(disk, output.path(), config);
  for (std::int64_t call = 1; call <= 8; ++call) {
    disk.calls_until_failure = static_cast<int>(call);
    start.save_durably(10 * call);
    EXPECT_EQ(read_checkpoint(directory.file(10 * call)).label.step, 10 * call);
  }
  EXPECT_THAT(durable_steps(), ElementsAre(70, 80));
}

TEST_F(Store, AStagedCheckpointIsResumedFromAndMadeDurable) {
  stage_only();
  {
    Start start(real_file_system(), output.path(), config);
    EXPECT_EQ(start.recover(), 30);
    ASSERT_TRUE(start.store.flush(60s));
  }
  EXPECT_THAT(durable_steps(), ElementsAre(10, 30));
  EXPECT_TRUE(fs::is_empty(tmpfs.path()));
}

TEST_F(Store, ACheckpointThatIsNotDueIsOnlyStagedUntilItIsAskedFor) {
  config.sync_every = 1h;
  Start start(real_file_system(), output.path(), config);
  for (const std::int64_t step : {10, 20}) start.save(step, Durable::when_due);
  ASSERT_TRUE(start.store.flush(60s));
  EXPECT_EQ(start.stored, 20);
  EXPECT_THAT(durable_steps(), IsEmpty());
  start.save_durably(20);
  EXPECT_THAT(durable_steps(), ElementsAre(20));
}

TEST_F(Store, ACopyOfTheOutputFolderNeitherLoadsNorClearsTheOriginalsStaging) {
  stage_only();
  const TempFolder copy;
  fs::copy(output.path(), copy.path(), fs::copy_options::recursive);
  EXPECT_EQ(Start(real_file_system(), copy.path(), config).recover(), 10);
  EXPECT_EQ(Start(real_file_system(), output.path(), config).recover(), 30);
}

TEST_F(Store, ANewRunInTheSamePlaceClearsWhatTheDeletedOneStaged) {
  stage_only();
  fs::remove_all(output / "checkpoints");
  EXPECT_EQ(Start(real_file_system(), output.path(), config, "another").recover(), 0);
  EXPECT_TRUE(fs::is_empty(tmpfs.path()));
}

TEST_F(Store, DamageFallsBackAndWithNothingWholeItStopsUntouched) {
  {
    Start start(real_file_system(), output.path(), config);
    for (const std::int64_t step : {10, 20}) start.save_durably(step);
  }
  fs::resize_file(directory.file(20), 100);
  EXPECT_EQ(Start(real_file_system(), output.path(), config).recover(), 10);
  fs::resize_file(directory.file(10), 100);
  EXPECT_THAT(error_of([&] { Start(real_file_system(), output.path(), config).recover(); }),
              HasSubstr("65: no checkpoint"));
  EXPECT_THAT(durable_steps(), ElementsAre(10));
}

TEST_F(Store, ARollbackOutdatesWhatCameAfterIt) {
  Start start(real_file_system(), output.path(), config);
  for (const std::int64_t step : {10, 15}) start.save_durably(step);
  start.journal.record({.kind = Kind::rollback, .step = 11});
  EXPECT_EQ(start.recover(), 10);
  start.save_durably(12);
  EXPECT_THAT(durable_steps(), ElementsAre(10, 12));
}

TEST_F(Store, ALostJournalIsNoticed) {
  {
    Start start(real_file_system(), output.path(), config);
    start.journal.record({.kind = Kind::skip, .step = 3});
    start.save_durably(10);
  }
  fs::remove(output / "journal.json");
  EXPECT_THAT(error_of([&] { Start(real_file_system(), output.path(), config).recover(); }), HasSubstr("journal.json"));
}

TEST(Journal, DecisionsHoldFromTheirStepAndSurviveARestart) {
  const TempFolder folder;
  Journal first(real_file_system(), folder / "j");
  first.record({.kind = Kind::quarantine, .step = 5, .subject = "a"});
  first.record({.kind = Kind::skip, .step = 7, .subject = "x"});
  first.record({.kind = Kind::skip, .step = 8, .subject = "x"});
  first.record({.kind = Kind::release, .step = 9, .subject = "a"});

  Journal journal(real_file_system(), folder / "j");
  EXPECT_FALSE(journal.is_quarantined("a", 4));
  EXPECT_TRUE(journal.is_quarantined("a", 8));
  EXPECT_FALSE(journal.is_quarantined("a", 9));
  EXPECT_EQ(journal.skips_in_a_row(8, "x"), 2);
  journal.record({.kind = Kind::rollback, .step = 6});
  EXPECT_EQ(journal.skips_in_a_row(8, "x"), 0);
  EXPECT_EQ(journal.timeline(5), 0);
  EXPECT_EQ(journal.timeline(6), 1);
}

}  // namespace
}  // namespace trainer
