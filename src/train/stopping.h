#pragma once

#include "train/run.h"

namespace trainer {

// Decides where a run ends if that is not at train.steps: at its time limit, when its patience runs out, or on request.
// Rank 0 decides, every rank journals the decision, and a replay follows the journal instead of the clock.
class Stopping {
 public:
  explicit Stopping(const Run& run) : run_(run) {}

  // Call it once `step` steps are done, and before the next.
  void decide(std::int64_t step);

  // The metric that train.patience watches, which is measured every `interval` steps. Noting a step again is harmless.
  void note_metric(std::int64_t step, double value, std::int64_t interval);

  // A checkpoint carries the time used and the best value. Restore with an empty set for step 0.
  void add_to(TensorSet& state) const;
  void restore(const TensorSet& state);

 private:
  struct Proposal {
    std::string reason = {};  // to end now
    std::int64_t steps = 0;   // or else a new length for the schedule, unless it is 0
  };

  Proposal propose(std::int64_t step);
  void count_time();
  std::int64_t steps_that_fit(std::int64_t step);

  const Run& run_;
  double seconds_ = 0;  // spent on the steps that were kept, with their checkpoints and validations
  std::optional<double> best_;
  std::int64_t best_step_ = 0;
  bool is_out_of_patience_ = false;

  // Since the state was last restored:
  std::optional<double> last_counted_;
  std::int64_t steps_timed_ = 0;
  double recent_seconds_ = 0;  // both fade, so that the speed follows the machine's
  double recent_steps_ = 0;
  std::int64_t next_review_ = 0;
};

}  // namespace trainer
