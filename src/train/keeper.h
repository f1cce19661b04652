#pragma once

#include "checkpoint/store.h"
#include "train/learner.h"
#include "train/records.h"
#include "train/run.h"
#include "train/validation.h"

namespace trainer {

// What a run stores as it trains: metrics, checkpoints and results. Only rank 0 has one.
class Keeper {
 public:
  Keeper(const Run& run, Learner& learner);

  CheckpointStore& store() { return store_; }
  Records& records() { return records_; }

  // Sets the learner to the newest whole checkpoint, or to the first weights, and returns its step.
  std::int64_t resume(Validator& validator);

  // False if there is nothing worth saving.
  bool save(std::int64_t step, const Validator& validator);

  // A slow disk is waited for. So is a failing one, unless the process is `leaving` or is asked to.
  void wait_until_durable(bool leaving = false);

  // Returns once the summary and the model are durable.
  void write_results(std::int64_t step, const Json& summary);

 private:
  const Run& run_;
  Learner& learner_;
  Records records_;
  CheckpointStore store_;
};

// For a stop that comes before training: a checkpoint that an earlier start only staged must become durable too.
void sync_staged_checkpoint(const RunFolder& folder, const Manifest& manifest, const Journal& journal, Events& events,
                            Heartbeat& heartbeat);

// Throws BadFile unless `path` holds the weights that the run was started from.
void require_first_weights(const fs::path& path, const Manifest& manifest);

// The summary of a run that has finished `steps` steps, if its results are there and whole.
std::optional<Json> finished_summary(const RunFolder& folder, std::int64_t steps);

}  // namespace trainer
