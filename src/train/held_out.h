#pragma once

#include "checkpoint/store.h"
#include "predict/patch_model.h"
#include "train/run.h"

// Scoring the validation cases with the model of `step`. The ranks share them out, and rank 0, which alone has a
// `store`, writes. Both return a summary with "left_out", and throw Stopped and NotFinite.
namespace trainer {

// On their original grids. Cases that were scored before a restart, with `weights` of the same checksum, are not scored
// again. At the run's last step it measures surfaces and writes the masks too.
Json score_masks(const Run& run, const PatchModel& model, std::int64_t step, const std::string& weights,
                 CheckpointStore* store);

// At the run's last step it writes the predictions too.
Json score_pictures(const Run& run, const PatchModel& model, std::int64_t step, CheckpointStore* store);

// What became of one case, in a form that the ranks can share: {"scores"}, {"fault"}, or null if the model's scores are
// not finite.
Json outcome_of(const std::function<Json()>& score);

// The scores in an outcome; none if the case is bad, which is then quarantined. Throws NotFinite.
std::optional<Json> accept_outcome(const Run& run, const Json& outcome, std::size_t index, std::int64_t step);

}  // namespace trainer
