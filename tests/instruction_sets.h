#pragma once

#include <gtest/gtest.h>

#include <cstring>

#include "base/simd.h"

namespace trainer {

class EachInstructionSet : public testing::TestWithParam<simd::InstructionSet> {
 protected:
  void SetUp() override {
    if (simd::instruction_set() < GetParam()) GTEST_SKIP() << "this CPU lacks the instruction set";
  }

  void TearDown() override { simd::limit_instruction_set(simd::InstructionSet::avx512); }

  // `make` gives a vector of numbers.
  template <class Make>
  static void expect_portable_bits(const Make& make) {
    simd::limit_instruction_set(simd::InstructionSet::portable);
    const auto portable = make();
    simd::limit_instruction_set(GetParam());
    const auto wider = make();
    ASSERT_EQ(portable.size(), wider.size());
    EXPECT_EQ(std::memcmp(portable.data(), wider.data(), wider.size() * sizeof wider[0]), 0);
  }
};

inline auto wider_instruction_sets() {
  return testing::Values(simd::InstructionSet::avx2, simd::InstructionSet::avx512);
}

}  // namespace trainer
