#include "entrypoint/supervisor.h"

#include "tests/support.h"

namespace trainer::init {
namespace {

using Kind = Action::Kind;

class Supervision : public testing::Test {
 protected:
  // Lets time pass, and returns what was asked for, apart from words.
  std::vector<Kind> after(Duration wait = 0s) {
    supervisor->advance(now += wait);
    std::vector<Kind> kinds;
    for (const Action& action : supervisor->take_actions()) {
      if (action.kind != Kind::print) kinds.push_back(action.kind);
      if (action.kind == Kind::exit) exit = action;
    }
    return kinds;
  }

  void begin(bool announces = false) {
    supervisor.emplace(options, false);
    exit.reset();
    ASSERT_THAT(after(), ElementsAre(Kind::start));
    supervisor->on_notice({.uses_exit_codes = announces});
  }

  // The exit code that the ending leads to; none for a restart.
  std::optional<int> end(const Ending& ending) {
    supervisor->on_main_ended(ending);
    supervisor->on_tree_empty();
    after();
    if (exit) return exit->number;
    if (!supervisor->is_running()) after(supervisor->next_deadline().value() - now);
    EXPECT_TRUE(supervisor->is_running());
    return std::nullopt;
  }

  Options options{.command = {"job"}, .restarts = 2};
  std::optional<Supervisor> supervisor;
  std::optional<Action> exit;
  Duration now{};
};

TEST_F(Supervision, BareAndIdleItHasNoDeadline) {
  options.restarts = 0;
  begin();
  EXPECT_FALSE(supervisor->next_deadline());
  EXPECT_EQ(end({.signal = SIGSEGV}), 139);
}

TEST_F(Supervision, TheExitCodeTableHoldsOnlyForAChildThatAnnouncesIt) {
  options.restart_on = {65};
  for (const int code : {0, 64, 65, 69, 70, 73, 75, 78}) {
    begin(true);
    EXPECT_EQ(end({.exit_code = code}), code);
  }
  begin(true);
  EXPECT_EQ(end({.exit_code = 74}), std::nullopt);
  begin(false);
  EXPECT_EQ(end({.exit_code = 65}), std::nullopt);
  EXPECT_EQ(end({.exit_code = 74}), 74);
}

TEST_F(Supervision, OnlyRestartsWithoutNewProgressCount) {
  begin(true);
  for (int i = 0; i < 10; ++i) {
    supervisor->on_notice({.progress = std::to_string(i)});
    ASSERT_EQ(end({.signal = SIGKILL}), std::nullopt);
  }
  supervisor->on_notice({.progress = "3"});
  EXPECT_EQ(end({.signal = SIGKILL}), std::nullopt);
  after(24h);
  EXPECT_EQ(end({.signal = SIGKILL}), 70);
}

TEST_F(Supervision, UptimeIsProgressForASilentProgramButTimeSpentHungIsNot) {
  options.watchdog = 1h;
  begin();
  for (int i = 0; i < 5; ++i) {
    after(11min);
    ASSERT_EQ(end({.signal = SIGSEGV}), std::nullopt);
  }
  after(1h);
  EXPECT_EQ(end({.signal = SIGTERM}), std::nullopt);
  after(1h);
  EXPECT_EQ(end({.exit_code = 0}), 74);
}

TEST_F(Supervision, PausesBetweenRestartsGrowToALimit) {
  options.restarts = 40;
  begin();
  std::vector<Duration> pauses;
  for (int i = 0; i < 40; ++i) {
    const Duration before = now;
    end({.signal = SIGKILL});
    pauses.push_back(now - before);
  }
  EXPECT_EQ(pauses[0], 100ms);
  EXPECT_EQ(pauses[2], 1600ms);
  EXPECT_EQ(pauses.back(), 30s);
}

TEST_F(Supervision, HeartbeatsDeadlinesAndExtensionsMoveTheWatchdog) {
  options.watchdog = 10s;
  begin();
  after(9s);
  supervisor->on_notice({.heartbeat = true, .status = "step 7"});
  EXPECT_THAT(after(9s), IsEmpty());
  supervisor->on_notice({.deadline = 20s});
  EXPECT_THAT(after(19s), IsEmpty());
  supervisor->on_notice({.extension = 1min});
  EXPECT_THAT(after(59s), IsEmpty());
  EXPECT_THAT(after(1s), ElementsAre(Kind::report_hang, Kind::stop_tree));
  EXPECT_THAT(after(400ms), ElementsAre(Kind::kill_hung));
}

TEST_F(Supervision, AStopEscalatesAndTheWaitForTheUnkillableIsBounded) {
  begin();
  supervisor->on_stop_request(SIGTERM);
  EXPECT_THAT(after(), ElementsAre(Kind::stop_tree));
  EXPECT_THAT(after(10s), ElementsAre(Kind::kill_tree));
  supervisor->on_main_ended({.signal = SIGKILL});
  EXPECT_THAT(after(5s), ElementsAre(Kind::abandon_tree, Kind::exit));
  EXPECT_EQ(exit.value().number, 137);
}

TEST_F(Supervision, NothingStartsBesideTheOldTreeOrAfterAStopRequest) {
  begin();
  supervisor->on_main_ended({.signal = SIGKILL});
  EXPECT_THAT(after(9s), ElementsAre(Kind::stop_tree));
  supervisor->on_tree_empty();
  supervisor->on_stop_request(SIGTERM);
  EXPECT_THAT(after(1h), ElementsAre(Kind::exit));
}

TEST_F(Supervision, TheMemoryGuardRestartsAfterIts75AndGivesUpTheSecondTimeWithoutProgress) {
  options.restarts = 0;
  options.memory_guard = 0.9;
  begin(true);
  supervisor->on_memory(89, 100);
  EXPECT_THAT(after(), IsEmpty());
  for (const bool progress : {false, true, false}) {
    supervisor->on_memory(90, 100);
    EXPECT_THAT(after(), ElementsAre(Kind::ask_to_save));
    if (progress) supervisor->on_notice({.progress = "checkpoint 5"});
    EXPECT_EQ(end({.exit_code = 75}), std::nullopt);
  }
  supervisor->on_memory(95, 100);
  EXPECT_EQ(end({.exit_code = 75}), 70);
}

TEST_F(Supervision, ARestartWaitsForGpuMemoryButNotForEver) {
  supervisor.emplace(options, true);
  EXPECT_THAT(after(), ElementsAre(Kind::check_gpu));
  supervisor->on_gpu_checked({});
  supervisor->on_main_ended({.signal = SIGKILL});
  supervisor->on_tree_empty();
  while (!supervisor->is_running() && now < 2min) {
    supervisor->on_gpu_checked({.released = false});
    after(1s);
  }
  EXPECT_NEAR(to_seconds(now), 52, 2);
}

TEST_F(Supervision, AWrappersZeroAfterTheGuardIsNoFinishAndIts134IsACrash) {
  options.memory_guard = 0.9;
  begin();
  supervisor->on_notice({.uses_exit_codes = true}, false);
  supervisor->on_memory(95, 100);
  EXPECT_EQ(end({.exit_code = 0}), std::nullopt);
  EXPECT_EQ(end({.exit_code = 134}), std::nullopt);
  EXPECT_EQ(end({.exit_code = 0}), 0);
}

TEST_F(Supervision, AWorkersOomKillRestartsTheJob) {
  begin();
  EXPECT_EQ(end({.exit_code = 1, .oom_kill_seen = true}), std::nullopt);
}

TEST_F(Supervision, APauseDoesNotUseUpAnExtension) {
  options.watchdog = 1s;
  begin();
  supervisor->on_notice({.extension = 10s});
  after(9s);
  supervisor->on_pause();
  EXPECT_THAT(after(9s), IsEmpty());
}

TEST_F(Supervision, AStopDuringACleanUpSendsNoSecondSigterm) {
  begin();
  supervisor->on_main_ended({.exit_code = 1});
  after();
  supervisor->on_stop_request(SIGTERM);
  EXPECT_THAT(supervisor->take_actions(), ElementsAre(Action{Kind::stop_tree, 0}));
}

TEST(Endings, OutOfMemoryNeedsTheKernelsWord) {
  EXPECT_FALSE((Ending{.signal = SIGKILL, .oom_kill_seen = true, .killed_by_init = true}.out_of_memory()));
  EXPECT_EQ(describe({.signal = SIGKILL}, false), "was killed by SIGKILL");
  EXPECT_THAT(describe({.signal = SIGKILL, .oom_kill_seen = true}, false), HasSubstr("out of memory"));
}

}  // namespace
}  // namespace trainer::init
