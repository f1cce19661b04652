#include "system/awake_clock.h"
#include "system/cgroup.h"
#include "system/notify.h"
#include "system/topology.h"
#include "tests/support.h"

namespace trainer {
namespace {

TEST(Units, ReadWhatPeopleWrite) {
  EXPECT_EQ(parse_duration("500ms"), 500ms);
  EXPECT_EQ(parse_duration("1.5m"), 90s);
  EXPECT_EQ(parse_duration("7"), 7s);
  EXPECT_EQ(parse_size("64m"), 64 << 20);
  EXPECT_EQ(parse_size("1.5GiB"), 3 << 29);
  for (const auto* bad : {"", "-1s", "s", "1x", "1e99", "nan", "99999999999999d"}) {
    EXPECT_EQ(parse_duration(bad), std::nullopt) << bad;
    EXPECT_EQ(parse_size(bad), std::nullopt) << bad;
  }
  EXPECT_EQ(format_duration(185s), "3m05s");
  EXPECT_EQ(format_size(3 << 29), "1.5 GiB");
}

TEST(CpuLists, GoBothWays) {
  EXPECT_EQ(parse_cpu_list("0-2,8"), (CpuSet{0, 1, 2, 8}));
  EXPECT_EQ(format_cpu_list({0, 1, 2, 8}), "0-2,8");
  for (const auto* bad : {"", "3-1", "-1", "a", "0-99999999"}) EXPECT_EQ(parse_cpu_list(bad), std::nullopt) << bad;
}

TEST(AwakeClock, CountsAPauseAsOneWait) {
  const AwakeClock::Source::time_point start;
  AwakeClock clock(start);
  EXPECT_EQ(clock.advance(100ms, start + 120ms), 120ms);
  EXPECT_EQ(clock.advance(100ms, start + 10min), 220ms);
}

TEST(Cgroup, ReadsVersion2AndTakesTheTightestAncestor) {
  const TempFolder root;
  root.write("proc/self/cgroup", "0::/pod/job\n");
  root.write("proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
  root.write("sys/fs/cgroup/pod/job/memory.max", "max\n");
  root.write("sys/fs/cgroup/pod/job/memory.events", "oom 9\noom_kill 2\n");
  root.write("sys/fs/cgroup/pod/job/cpu.max", "400000 100000\n");
  root.write("sys/fs/cgroup/pod/memory.max", "1000\n");
  root.write("sys/fs/cgroup/pod/memory.stat", "anon 300\nfile 650\nshmem 50\n");
  root.write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  const Cgroup cgroup(root.path());
  EXPECT_EQ(cgroup.memory().value().limit, 1000);
  EXPECT_EQ(cgroup.memory().value().used, 350);
  EXPECT_EQ(cgroup.oom_kills(), 2);
  EXPECT_EQ(cgroup.cpu_quota(), 1.5);
}

TEST(Cgroup, ReadsVersion1OnAHybridHost) {
  const TempFolder root;
  root.write("proc/self/cgroup", "5:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n0::/docker/a\n");
  root.write("proc/self/mountinfo",
             "1 0 0:1 / /unified rw - cgroup2 cgroup2 rw\n"
             "2 0 0:2 /docker/a /memory ro master:1 - cgroup cgroup rw,memory\n"
             "3 0 0:3 /docker/a /cpu ro - cgroup cgroup rw,cpu,cpuacct\n");
  root.write("memory/memory.limit_in_bytes", "9223372036854771712\n");
  root.write("memory/memory.oom_control", "oom_kill_disable 0\noom_kill 3\n");
  root.write("cpu/cpu.cfs_quota_us", "-1\n");
  root.write("cpu/cpu.cfs_period_us", "100000\n");
  const Cgroup cgroup(root.path());
  EXPECT_FALSE(cgroup.memory());
  EXPECT_FALSE(cgroup.cpu_quota());
  EXPECT_EQ(cgroup.oom_kills(), 3);
}

TEST(NotifyProperty, WhateverIsParsedSurvivesARoundTrip) {
  const Notice full{.heartbeat = true,
                    .hung = true,
                    .deadline = 5s,
                    .extension = 1s,
                    .status = "a=b",
                    .store_fd = true,
                    .remove_fd = true,
                    .fd_name = "x",
                    .uses_exit_codes = true,
                    .progress = "checkpoint 5"};
  EXPECT_EQ(parse_notice(format_notice(full)), full);
  Random random(Key(1));
  for (int i = 0; i < 20'000; ++i) {
    const Notice notice = parse_notice(mutate(format_notice(full), random));
    ASSERT_EQ(parse_notice(format_notice(notice)), notice);
  }
}

TEST(Notify, AStatusCannotSmuggleALine) {
  EXPECT_FALSE(parse_notice(format_notice({.status = "x\nWATCHDOG=trigger"})).hung);
}

}  // namespace
}  // namespace trainer
