#pragma once

#include "train/run.h"

namespace trainer {

// Trains from the newest whole checkpoint to the last step, validates, and returns the summary once it and the model
// are durable. A stop request, or an Error of ours, is thrown on after a checkpoint.
Json train(const Run& run);

// For a stop that comes before training: a checkpoint that an earlier start only staged must become durable too.
void sync_staged_checkpoint(const RunFolder& folder, const Manifest& manifest, const Journal& journal, Events& events,
                            Heartbeat& heartbeat);

// Throws BadFile unless `path` holds the weights that the run was started from.
void require_first_weights(const fs::path& path, const Manifest& manifest);

// The summary of a run that has finished `steps` steps, if its results are there and whole.
std::optional<Json> finished_summary(const RunFolder& folder, std::int64_t steps);

}  // namespace trainer
