#include "sampling/supervision.h"

#include <algorithm>

#include "image/class_set.h"

namespace trainer {

std::vector<float> head_answers(std::span<const std::uint8_t> labels, const PreparedCase& prepared,
                                const CaseFacts& facts, const Plan& plan) {
  std::vector<float> answers(plan.head.names.size(), unknown_answer);
  if (plan.head.target == HeadTarget::patch) {
    const bool whole = !plan.labeling.with_ignored || std::ranges::count(labels, ignored_class) == 0;
    for (std::size_t i = 0; i < answers.size(); ++i) {
      const bool held = std::ranges::any_of(labels, ClassSet(plan.labeling.targets[i].classes));
      if (facts.annotated[i] && (held || whole)) answers[i] = held ? 1 : 0;
    }
  } else if (plan.head.target == HeadTarget::whole_case && facts.case_class >= 0) {
    // A case's label is wrong for a patch that misses its lesion.
    const ClassSet within(plan.head.within);
    const bool has_lesion = std::ranges::any_of(
        prepared.foreground, [&](const auto& offsets) { return within(prepared.label.voxels[offsets.front()]); });
    if (has_lesion && std::ranges::none_of(labels, within)) return answers;
    std::ranges::fill(answers, 0.0F);
    answers[facts.case_class] = 1;
  }
  return answers;
}

std::vector<float> picture_answers(const CaseFacts& facts, const Head& head) {
  std::vector<float> answers;
  answers.reserve(head.names.size());
  for (const bool known : facts.annotated) {
    answers.push_back(known || head.target == HeadTarget::whole_case ? 0 : unknown_answer);
  }
  for (const int index : facts.shown) answers[index] = 1;
  return answers;
}

}  // namespace trainer
