#include "telemetry/trends.h"

#include "tests/support.h"

namespace trainer {
namespace {

// What is said in an hour of samples, each of which `change` may alter.
template <class Change>
std::vector<std::string> warnings_of(const Change& change) {
  Trends trends;
  std::vector<std::string> texts;
  for (int i = 0; i < 360; ++i) {
    const double seconds = 10.0 * i;
    Trends::Sample sample{.seconds = seconds,
                          .memory = 2e9 + (i % 7 == 0 ? 1e9 : 0),  // a checkpoint's copy, now and then
                          .spare_memory = 3600e6,
                          .disk_free = 100e9 - (i % 5 == 0 ? 1e9 : 0),
                          .waiting = seconds * 0.05,
                          .computing = seconds * 0.95,
                          .seconds_left = 86400};
    change(sample);
    for (const auto& warning : trends.add(sample)) texts.push_back(warning.text);
  }
  return texts;
}

TEST(Trends, PeaksWarmUpAndOneStepUpAreNoGrowth) {
  EXPECT_THAT(warnings_of([](auto&) {}), IsEmpty());
  EXPECT_THAT(warnings_of([](auto& s) { s.memory += 1e7 * std::min(s.seconds, 200.0); }), IsEmpty());
  EXPECT_THAT(warnings_of([](auto& s) { s.memory += s.seconds + (s.seconds > 500 ? 1e9 : 0); }), IsEmpty());
}

TEST(Trends, ALeakIsReportedOnceWithItsRate) {
  EXPECT_THAT(warnings_of([](auto& s) { s.memory += 1e6 * s.seconds; }),
              ElementsAre(testing::ContainsRegex("by 3\\.[345] GiB an hour, and will run out in about (59m|1h0)")));
}

TEST(Trends, ADiskIsReportedOnlyIfItFillsBeforeTheEnd) {
  EXPECT_THAT(warnings_of([](auto& s) { *s.disk_free -= 1e5 * s.seconds; }), IsEmpty());
  EXPECT_THAT(warnings_of([](auto& s) { *s.disk_free -= 1e7 * s.seconds; }),
              ElementsAre(HasSubstr("full in about 2h")));
}

TEST(Trends, OneSlowSampleIsNoStarvation) {
  EXPECT_THAT(warnings_of([](auto& s) { s.waiting += s.seconds > 900 ? 300 : 0; }), IsEmpty());
  EXPECT_THAT(warnings_of([](auto& s) { s.waiting = s.computing; }), ElementsAre(HasSubstr("at least 50%")));
}

}  // namespace
}  // namespace trainer
