#include "entrypoint/gang.h"

#include <csignal>

#include "tests/support.h"

namespace trainer::init {
namespace {

// The ranks end in this order, and the init tells the others to stop once the first has.
int code_of(const std::vector<Ending>& endings, bool uses_exit_codes = true) {
  Gang gang;
  for (int rank = 0; rank < std::ssize(endings); ++rank) gang.add(100 + rank, rank);
  for (int rank = 0; rank < std::ssize(endings); ++rank) {
    EXPECT_EQ(gang.group(), 100);
    gang.on_ended(100 + rank, endings[rank], rank > 0);
  }
  EXPECT_EQ(gang.group(), 0);
  return gang.verdict(uses_exit_codes).ending.shell_code();
}

TEST(Gang, TheEndingThatSaysTheMostIsThatOfAll) {
  EXPECT_EQ(code_of({{74}, {65}, {75}}), 65);
  EXPECT_EQ(code_of({{.signal = SIGSEGV}, {70}}), 70);
  EXPECT_EQ(code_of({{74}, {.signal = SIGKILL}}), 137);
  EXPECT_EQ(code_of({{74}, {75}, {.signal = SIGTERM}}), 74);
  EXPECT_EQ(code_of({{0}, {75}}), 75);
  EXPECT_EQ(code_of({{0}, {0}}), 0);
}

TEST(Gang, OtherProgramsKeepTheFirstFailure) { EXPECT_EQ(code_of({{3}, {65}, {.signal = SIGTERM}}, false), 3); }

}  // namespace
}  // namespace trainer::init
