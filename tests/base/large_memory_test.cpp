#include "base/large_memory.h"

#include "tests/support.h"

namespace trainer {
namespace {

TEST(LargeMemory, CopiesAnyLengthToAnyAlignmentAndNothingElse) {
  std::string source;
  for (char letter = '0'; letter <= 'z'; ++letter) source += letter;
  for (std::size_t start = 0; start < 17; ++start) {
    for (std::size_t length = 0; length < 70; ++length) {
      const std::string_view piece = std::string_view(source).substr(3, length);
      std::string copy(100, ' ');
      copy_joined(std::array{bytes_of(piece)}, &copy[start], on_this_thread);
      ASSERT_EQ(copy, std::string(100, ' ').replace(start, length, piece));
    }
  }
}

TEST(LargeMemory, JoinsPiecesWhereverTheWorkIsCut) {
  const std::string joined = "a piece that is longer than a vector|and one more";
  const Bytes all = bytes_of(joined);
  for (std::size_t cut = 0; cut <= joined.size(); ++cut) {
    std::string copy(joined.size(), ' ');
    copy_joined(std::array{all.first(36), Bytes(), all.subspan(36, 1), all.subspan(37)}, copy.data(),
                [&](std::size_t count, const RangeWork& work) {
                  work(cut, count);
                  EXPECT_EQ(copy.substr(0, cut), std::string(cut, ' '));
                  work(0, cut);
                });
    ASSERT_EQ(copy, joined);
  }
}

}  // namespace
}  // namespace trainer
