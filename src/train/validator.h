#pragma once

#include "checkpoint/store.h"
#include "train/learner.h"
#include "train/run.h"

namespace trainer {

// Validates, and keeps the best model.
class Validator {
 public:
  // Only rank 0 has a `store`.
  Validator(const Run& run, Learner& learner, CheckpointStore* store);

  // The summary for the learner's weights, which are those of `step`. Throws Stopped and NotFinite.
  Json validate(std::int64_t step, bool is_last);

  // As TrainingTask::pseudo_dice.
  Json pseudo_dice() const;

  // A checkpoint carries a best model that is not durable yet, since no later start would validate its step again.
  // Keep the result for as long as `state` is used.
  std::shared_ptr<const std::string> add_to(TensorSet& state) const;
  void restore(const TensorSet& state);

 private:
  void keep_if_best(const Json& summary);

  const Run& run_;
  Learner& learner_;
  CheckpointStore* store_;
  std::optional<double> best_value_;
  std::weak_ptr<const std::string> unsynced_best_;
};

}  // namespace trainer
