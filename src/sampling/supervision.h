#pragma once

#include <span>
#include <vector>

#include "cache/prepared_case.h"
#include "config/plan.h"

namespace trainer {

// What is known of a case besides its mask.
struct CaseFacts {
  std::vector<bool> annotated;  // for each target: whether its dataset marks it, or knows it to be absent
  int case_class = -1;          // among the head's outputs, if it is known
  std::vector<int> shown = {};  // the classes of a picture to classify, among the same
};

constexpr float unknown_answer = -1;

// What each output of the head should say of `labels`, which are all or part of a case's: 0, 1 or unknown_answer.
std::vector<float> head_answers(std::span<const std::uint8_t> labels, const PreparedCase& prepared,
                                const CaseFacts& facts, const Plan& plan);

// The same for a picture to classify.
std::vector<float> picture_answers(const CaseFacts& facts, const Head& head);

}  // namespace trainer
