#pragma once

#include "base/json.h"
#include "train/batches.h"
#include "train/learner.h"

namespace trainer {

// Takes one step, or skips it, and returns its line for metrics.jsonl. If it throws, the learner is as it was.
//
// Out of memory, it frees the cache and tries again, then halves the micro-batch down to one sample, then skips, and
// gives up after guards.skips_in_a_row. A step that is not finite is skipped.
Json guarded_step(const Run& run, Learner& learner, Batches& batches, std::int64_t step);

}  // namespace trainer
