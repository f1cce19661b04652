#pragma once

#include "plan/occurrences.h"
#include "task/task.h"

// What the masks say of each class before training.
namespace trainer {

// Of each of the run's targets, in its training cases.
std::vector<ClassOccurrences> training_occurrences(const CheckedRun& run);

// The same in all cases, so that the folds of a dataset get one plan.
std::vector<ClassOccurrences> all_occurrences(const std::vector<CheckedCase>& cases, const Manifest& manifest,
                                              const Labeling& labeling);

// Says why an axis is not mirrored, and warns of classes that cannot be learnt as they are. Throws Error if all masks
// are empty.
void review_classes(const CheckedRun& run);

}  // namespace trainer
