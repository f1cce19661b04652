#pragma once

#include <vector>

#include "checkpoint/manifest.h"
#include "dataset/check.h"

namespace trainer {

// Gives each case its role in `fold`. Each dataset is dealt into five folds by its ids alone: not by the run's seed,
// so that runs can be compared and ensembled, and not by which cases are bad, so that mending one moves no other.
// Throws Error if nothing is left to train or validate on.
std::vector<CaseRecord> split_cases(const std::vector<CheckedCase>& cases, std::optional<int> fold);

}  // namespace trainer
