#include <future>

#include "base/read_file.h"
#include "telemetry/activity.h"
#include "telemetry/heartbeat.h"
#include "telemetry/metrics.h"
#include "tests/support.h"

namespace trainer {
namespace {

// Writes half, as a disk that fills up does.
class FullDisk : public FileSystem {
 public:
  void write_tail(const fs::path& path, std::size_t offset, Bytes bytes, Sync sync) override {
    const bool fails = full;
    FileSystem::write_tail(path, offset, fails ? bytes.first(bytes.size() / 2) : bytes, sync);
    if (fails) throw IoError(path, "write", ENOSPC);
  }

  std::atomic<bool> full = true;
};

TEST(AppendLog, LosesAndRepeatsNothingAcrossAFullDisk) {
  const TempFolder folder;
  FullDisk disk;
  AppendLog log(disk, folder.write("log", "old\ntorn"), 4);
  log.append("one\n");
  EXPECT_FALSE(log.flush(50ms));
  log.append("two\n");
  EXPECT_EQ(log.unsynced(), "one\ntwo\n");
  disk.full = false;
  ASSERT_TRUE(log.flush(60s));
  EXPECT_EQ(read_file(folder / "log"), "old\none\ntwo\n");
  EXPECT_EQ(log.unsynced(), "");
}

TEST(AppendLog, TakesLinesFromManyThreads) {
  const TempFolder folder;
  AppendLog log(real_file_system(), folder / "log", 0);
  std::vector<std::jthread> threads(4);
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 500; ++i) log.append("line\n");
    });
  }
  threads.clear();
  ASSERT_TRUE(log.flush(60s));
  EXPECT_EQ(read_file(folder / "log").size(), 4 * 500 * 5);
}

TEST(Metrics, HasEachStepOnceAfterAnyRewind) {
  const TempFolder folder;
  const auto line = [](int step) { return fmt::format("{{\"step\":{},\"loss\":1}}\n", step); };
  Metrics metrics(real_file_system(), folder.write("m", line(1) + line(2) + line(3) + "{\"ste"));
  EXPECT_EQ(metrics.rewind(2, line(2)), 3);
  ASSERT_TRUE(metrics.flush(60s));
  EXPECT_EQ(read_file(folder / "m"), line(1) + line(2));

  metrics.rewind(4, line(2) + line(3) + line(4));
  metrics.record(5, {{"loss", 1}});
  ASSERT_TRUE(metrics.flush(60s));
  EXPECT_EQ(read_file(folder / "m"), line(1) + line(2) + line(3) + line(4) + line(5));
}

TEST(Heartbeat, AHangNamesThePhaseAndTheWorkInFlight) {
  std::promise<std::string> report;
  Heartbeat heartbeat("starting", 1h, [&](const std::string&, const std::string& text) { report.set_value(text); });
  const Activity activity("loading case_7");
  std::jthread([] { const Activity finished("loading case_8"); }).join();
  heartbeat.enter("loading", 50ms);
  auto future = report.get_future();
  ASSERT_EQ(future.wait_for(60s), std::future_status::ready);
  EXPECT_THAT(future.get(), HasSubstr("loading made no progress for 50ms. In flight: loading case_7."));
}

}  // namespace
}  // namespace trainer
