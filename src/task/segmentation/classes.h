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

// Notes a fault on each case whose named sides are swapped. Returns whether the classes have sides of the body.
bool check_sides(std::vector<CheckedCase>& cases, const std::vector<ClassOccurrences>& classes, AxisOrder order);

// Says why an axis is not mirrored. Throws Error for a class that no training case has.
void review_classes(const CheckedRun& run);

}  // namespace trainer
