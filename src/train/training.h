#pragma once

#include "train/run.h"

namespace trainer {

// Trains from the newest whole checkpoint to the last step, validates, and returns the summary once it and the model
// are durable. A stop request, or an Error of ours, is thrown on after a checkpoint.
Json train(const Run& run);

// The summary of a run that has finished `steps` steps, if its results are there and whole.
std::optional<Json> finished_summary(const RunFolder& folder, std::int64_t steps);

}  // namespace trainer
