#pragma once

#include <span>
#include <vector>

#include "cache/prepared_case.h"
#include "sampling/augmentation.h"
#include "sampling/sample.h"
#include "task/segmentation/planning.h"

namespace trainer {

// What is known of a case besides its mask.
struct CaseAnnotation {
  std::vector<bool> annotated;  // for each target: whether its dataset annotates it, or knows it to be absent
  int case_class = -1;          // among the head's outputs, if it is known
};

// Draws cases by their weights, with foreground oversampling.
std::vector<Draw> draw_patches(const BatchRequest& request, double foreground_fraction);

// An augmented patch. Its targets are "mask"; "annotated", with 1 for each target that the mask annotates; and with a
// classification head, "head".
Sample make_patch(const PreparedCase& prepared, const CaseAnnotation& annotation, const Draw& draw,
                  const SegmentationPlan& plan, const Augmentation& augment);

// The head's target for `labels`, which are all or part of a case's: 0, 1 or unknown_target for each output.
std::vector<float> head_targets(std::span<const std::uint8_t> labels, const PreparedCase& prepared,
                                const CaseAnnotation& annotation, const SegmentationPlan& plan);

}  // namespace trainer
