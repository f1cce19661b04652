#pragma once

#include "train/run.h"

namespace trainer {

// Trains from the newest whole checkpoint to the last step, validates, and returns the summary; on rank 0, once it and
// the model are durable. A stop request, or an Error of ours, is thrown on after a checkpoint.
Json train(const Run& run);

}  // namespace trainer
