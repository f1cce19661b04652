#pragma once

#include "checkpoint/store.h"
#include "predict/patch_model.h"
#include "train/run.h"

// Scoring the validation cases with the model of `step`. Both return a summary with "left_out", and throw Stopped and
// NotFinite.
namespace trainer {

// On their original grids. Cases that were scored before a restart, with `weights` of the same checksum, are not scored
// again. At the run's last step it measures surfaces and writes the masks too.
Json score_masks(const Run& run, const PatchModel& model, std::int64_t step, const std::string& weights,
                 CheckpointStore& store);

// At the run's last step it writes the predictions too.
Json score_pictures(const Run& run, const PatchModel& model, std::int64_t step, CheckpointStore& store);

}  // namespace trainer
