#pragma once

#include "checkpoint/store.h"
#include "train/learner.h"
#include "train/run.h"
#include "train/step_log.h"
#include "train/stopping.h"
#include "train/validator.h"

namespace trainer {

// What a run stores as it trains: metrics, checkpoints and results. Only rank 0 has one.
class Checkpointer {
 public:
  Checkpointer(const Run& run, Learner& learner, Stopping& stopping);

  CheckpointStore& store() { return store_; }
  StepLog& step_log() { return step_log_; }

  // Sets the learner to the newest intact checkpoint, or to the initial weights, and returns its step.
  std::int64_t resume(Validator& validator);

  // False if there is nothing worth saving.
  bool save(std::int64_t step, const Validator& validator, Durable durable);

  // Gets the memory for the next checkpoint ready, so that it stalls training no longer than the later ones.
  void reserve_memory();

  // A slow disk is waited for. So is a failing one, unless the process is `leaving` or is asked to.
  void wait_until_durable(bool leaving = false);

  // Returns once the summary and the model are durable.
  void write_results(const Json& summary);

 private:
  void start_from_step_zero();

  const Run& run_;
  Learner& learner_;
  Stopping& stopping_;
  StepLog step_log_;
  CheckpointStore store_;
};

// For a stop that comes before training: a checkpoint that an earlier start only staged must become durable too.
void sync_staged_checkpoint(FileSystem& files, const RunSettings& settings, const std::string& run_id,
                            const Journal& journal, Events& events, Heartbeat& heartbeat);

}  // namespace trainer
