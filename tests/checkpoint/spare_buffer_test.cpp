#include "checkpoint/spare_buffer.h"

#include "tests/support.h"

namespace trainer {
namespace {

TEST(SpareBuffer, LendsItsMemoryAgainOnlyOnceItIsBack) {
  SpareBuffer spare;
  auto first = spare.lend(5000);
  first->assign(5000, 'x');
  const void* memory = first->data();
  EXPECT_EQ(spare.shortfall(5000), 5000);
  EXPECT_NE(spare.lend(5000)->data(), memory);
  first.reset();

  EXPECT_EQ(spare.shortfall(5100), 0);
  EXPECT_EQ(spare.shortfall(1 << 24), 1 << 24);
  EXPECT_EQ(spare.lend(5100)->data(), memory);
  EXPECT_EQ(spare.lend(4900)->size(), 4900U);
  spare.release();
  EXPECT_EQ(spare.shortfall(1), 1);
}

TEST(SpareBuffer, FreesWhatWasOutOnLoanWhenItWasReleased) {
  SpareBuffer spare;
  auto loan = spare.lend(5000);
  spare.release();
  loan.reset();
  EXPECT_EQ(spare.shortfall(5000), 5000);
  spare.lend(5000);
  EXPECT_EQ(spare.shortfall(5000), 0);
}

}  // namespace
}  // namespace trainer
