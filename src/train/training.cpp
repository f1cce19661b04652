#include "train/training.h"

#include "base/log.h"
#include "base/requests.h"
#include "telemetry/progress.h"
#include "train/decisions.h"
#include "train/guarded_step.h"
#include "train/keeper.h"

namespace trainer {
namespace {

// Every rank runs this loop.
class Training {
 public:
  explicit Training(const Run& run)
      : run_(run),
        config_(run.config()),
        last_step_(config_.train.steps.value()),
        learner_(config_, run.manifest.plan, run.team),
        keeper_(run.team.leads() ? std::make_unique<Keeper>(run, learner_) : nullptr),
        validator_(run, learner_, keeper_ ? &keeper_->store() : nullptr),
        batches_(run) {}

  Json run() {
    try {
      load_newest_state();
      adopt_changes(run_, step_ + 1);
      take_steps();
      return finish();
    } catch (const Error& error) {
      if (keeper_ && is_loaded_) wind_up(error);
      throw;
    }
  }

 private:
  void take_steps() {
    if (steps_not_finite() >= config_.guards.skips_in_a_row) go_back();
    while (step_ < last_step_) {
      if (is_due(config_.validation.every_steps)) validate();
      const Stopwatch stopwatch;
      const Json line = guarded_step(run_, learner_, batches_, step_ + 1);
      record(++step_, line, stopwatch.seconds());
      save_is_due_ |= (keeper_ && take_save_request()) || is_due(config_.checkpoint.every_steps);
      if (steps_not_finite() >= config_.guards.skips_in_a_row) {
        go_back();
      } else if (save_is_due_) {
        save_if_sound();
      }
    }
  }

  bool is_due(std::optional<std::int64_t> every) const { return every && step_ > 0 && step_ % *every == 0; }

  int steps_not_finite() const { return run_.journal.skips_in_a_row(step_, not_finite); }

  void load_newest_state() {
    run_.heartbeat.enter("resuming", config_.guards.write_deadline);
    if (keeper_) step_ = keeper_->resume(validator_);
    is_loaded_ = true;
    if (run_.team.size() > 1) share_state();
    run_.gauges.start_at(step_, last_step_);
    progress_.emplace("training", "step", step_, last_step_, config_.log.every);
  }

  void share_state() {
    step_ = std::stoll(run_.team.broadcast("the step", std::to_string(step_)));
    const std::string state = run_.team.broadcast("the state", keeper_ ? EncodedTensors(learner_.state()).copy() : "");
    if (!keeper_) learner_.restore(decode_tensors(bytes_of(state), "the state from rank 0", Verify::always));
  }

  void record(std::int64_t step, const Json& line, double seconds) {
    const double waiting = batches_.take_waiting_time();
    const StepTimes times{.waiting = waiting, .computing = seconds - waiting};
    if (keeper_) keeper_->records().add_step(step, line, times);
    run_.gauges.add_step(step, line, times);
    if (line["loss"].is_number()) {
      const double loss = line["loss"];
      recent_loss_ = std::lerp(recent_loss_.value_or(loss), loss, 0.1);
    }
    progress_.value().update(step, recent_loss_ ? fmt::format("loss {:.4f}", *recent_loss_) : "");
  }

  // Weights whose last loss was not finite are under suspicion until a finite step or a validation clears them.
  void save_if_sound() {
    if (steps_not_finite() == 0) save();
  }

  void save() {
    // A follower's init must hear of progress too, or it would run out of restarts.
    if (!keeper_) run_.heartbeat.report_progress(fmt::format("checkpoint {}", step_));
    if (!keeper_ || keeper_->save(step_, validator_)) save_is_due_ = false;
  }

  void validate() {
    if (steps_not_finite() > 0) return;
    save();
    try {
      score();
    } catch (const NotFinite&) {
      log::warn("step {} is not validated: its scores are not finite", step_);
      run_.events.record("validation_skipped", {{"step", step_}, {"reason", not_finite}});
    }
  }

  Json score() {
    if (keeper_) keeper_->store().release_memory();  // whole scans need it
    Json summary = validator_.validate(step_);
    if (keeper_) keeper_->records().add_validation(step_, summary);
    if (const Json& figure = summary[run_.manifest.plan.score_name()]; figure.is_number())
      run_.gauges.set_score(figure);
    return summary;
  }

  void go_back() {
    if (keeper_) keeper_->wait_until_durable();
    roll_back(run_, step_);
    step_ = 0;  // nothing in memory may be saved from here on
    load_newest_state();
  }

  Json finish() {
    save_if_sound();
    const Json summary = score();
    save();
    if (keeper_) keeper_->write_results(step_, summary);
    return summary;
  }

  void wind_up(const Error& cause) {
    progress_.reset();
    try {
      // A stop keeps the place even within a streak; a rollback never goes to such a checkpoint.
      cause.code() == ExitCode::stopped ? save() : save_if_sound();
      keeper_->wait_until_durable(true);
    } catch (const Error&) {
      if (cause.code() == ExitCode::stopped) throw;  // 75 would claim a checkpoint
    }
    if (cause.code() == ExitCode::stopped)
      log::info("the checkpoint of step {} is durable", keeper_->store().durable_step());
  }

  const Run& run_;
  const Config& config_;
  const std::int64_t last_step_;
  Learner learner_;
  std::unique_ptr<Keeper> keeper_;
  Validator validator_;
  Batches batches_;
  std::optional<Progress> progress_;
  std::optional<double> recent_loss_;
  bool is_loaded_ = false;
  bool save_is_due_ = false;
  std::int64_t step_ = 0;  // how many steps the learner has behind it
};

}  // namespace

Json train(const Run& run) { return Training(run).run(); }

}  // namespace trainer
