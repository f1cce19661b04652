#pragma once

#include "plan/recipe.h"
#include "task/task.h"

// The defaults for a run's length and its optimiser.
namespace trainer {

// A run of this length gets nnU-Net's optimiser and augmentation, whose results are known on many datasets.
constexpr bool is_long_run(std::int64_t steps) { return steps >= 25'000; }

Recipe segmentation_recipe(const Planning& planning, int planned_batch, std::int64_t training_cases, bool decay_norms);

}  // namespace trainer
