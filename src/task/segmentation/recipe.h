#pragma once

#include "plan/occurrences.h"
#include "plan/recipe.h"
#include "sampling/augmentation.h"
#include "task/segmentation/planning.h"

// The defaults for the optimiser and the augmentation. A long run gets nnU-Net's. A short one ends before it can
// overfit, so it gets what fits the data soonest.
namespace trainer {

constexpr bool is_short_run(std::int64_t steps) { return steps < 10'000; }

Recipe segmentation_recipe(const Planning& planning, int planned_batch, std::int64_t training_cases, bool decay_norms);

// The values for the `augment` keys that are `auto`.
Choices plan_augmentation(const RequestedConfig& requested, const SegmentationPlan& plan, std::int64_t steps,
                          const std::vector<ClassOccurrences>& classes);

}  // namespace trainer
