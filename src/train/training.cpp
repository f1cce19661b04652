#include "train/training.h"

#include <numeric>

#include "base/log.h"
#include "base/requests.h"
#include "system/text.h"
#include "telemetry/progress.h"
#include "train/audit.h"
#include "train/checkpointer.h"
#include "train/decisions.h"
#include "train/profile.h"
#include "train/schedule.h"
#include "train/step_guard.h"

namespace trainer {
namespace {

Json skipped_line(std::string_view reason) { return {{"loss", nullptr}, {"skipped", reason}}; }

Json metrics_line(const Run& run, const StepStatistics& statistics, double learning_rate) {
  const auto mean = [&](std::size_t part) {
    const std::vector<float>& losses = statistics.losses[part];
    return std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
  };
  Json line{{"loss", mean(0)}};
  for (std::size_t part = 1; const std::string& name : run.task->loss_parts()) line[name] = mean(part++);
  line["learning_rate"] = learning_rate;
  line["gradient_norm"] = statistics.gradient_norm;
  if (run.config.compute.precision == Precision::fp16) line["loss_scale"] = statistics.loss_scale;
  return line;
}

}  // namespace

Json take_step(const Run& run, Learner& learner, Batches& batches, std::int64_t step) {
  if (const auto reason = run.journal.skip_reason(step)) return skipped_line(*reason);
  const auto between_micro_batches = [&] {
    run.heartbeat.enter("training", run.config.guards.step_deadline);
    throw_if_stop_requested();
  };

  const Batch batch = batches.load(step);
  StepGuard guard(run, learner, batch, step);
  StepStatistics statistics;
  while (guard.wants_attempt()) {
    try {
      const StepAttempt attempt{.micro_batch = guard.micro_batch(),
                                .loss_scale = guard.loss_scale(),
                                .between = between_micro_batches,
                                .next_samples = std::bind_front(&Batches::peek, &batches, step + 1)};
      statistics = is_audited(run.config.guards, step) ? compute_with_audit(run, learner, batch.samples, attempt, step)
                                                       : learner.compute(batch.samples, attempt);
    } catch (const std::exception& error) {
      guard.recover(error);
      continue;
    }
    guard.check(statistics);
  }
  if (const char* reason = guard.skip_reason()) return skipped_line(reason);

  // Nothing from here on may be retried, or the step would be applied twice.
  const std::int64_t length = run.journal.schedule_length(step, run.manifest.first_steps);
  const double learning_rate = learning_rate_at(run.config, step, length);
  learner.update(statistics, learning_rate);
  return metrics_line(run, statistics, learning_rate);
}

namespace {

// "pseudo-Dice 0.81 [0.83 0.79]", from {"mean", "classes"}. Of many classes it gives only the lowest.
std::string format_pseudo_dice(const Json& dice) {
  constexpr std::size_t most_classes_shown = 8;
  std::vector<std::string> values;
  double lowest = 1;
  for (const Json& value : dice.at("classes")) {
    values.push_back(value.is_null() ? "-" : fmt::format("{:.2f}", value.get<double>()));
    if (value.is_number()) lowest = std::min(lowest, value.get<double>());
  }
  return fmt::format("pseudo-Dice {:.3f} [{}]", dice.at("mean").get<double>(),
                     values.size() > most_classes_shown ? fmt::format("lowest {:.2f}", lowest) : join(values, " "));
}

// Every rank runs this loop.
class Training {
 public:
  explicit Training(const Run& run)
      : run_(run),
        config_(run.config),
        learner_(run.network, *run.task, config_, run.group),
        stopping_(run),
        checkpointer_(run.group.is_leader() ? std::make_unique<Checkpointer>(run, learner_, stopping_) : nullptr),
        validator_(run, learner_, checkpointer_ ? &checkpointer_->store() : nullptr),
        batches_(run) {}

  Json run() {
    try {
      load_newest_state();
      adopt_changes(run_, step_ + 1);
      if (run_.group.is_leader() && is_present(run_.folder().finish_request())) request_finish();
      for (loop(); !have_same_weights(run_, learner_, step_); loop()) reload();
      return finish();
    } catch (const Error& error) {
      if (checkpointer_ && is_loaded_) save_before_exit(error);
      throw;
    }
  }

 private:
  void loop() {
    if (steps_not_finite() >= config_.guards.skips_in_a_row) roll_back_and_reload();
    while (has_next_step()) {
      const Stopwatch stopwatch;
      const auto step = [&] { return take_step(run_, learner_, batches_, step_ + 1); };
      const Json line = checkpointer_ && config_.log.profile_step == step_ + 1 ? profile_step(run_, step) : step();
      record(++step_, line, stopwatch.seconds());
      if (checkpointer_ && take_save_request()) due_save_ = Durable::now;
      if (!due_save_ && is_due(config_.checkpoint.every_steps)) due_save_ = Durable::when_due;
      if (steps_not_finite() >= config_.guards.skips_in_a_row) {
        roll_back_and_reload();
      } else if (is_comparison_due() && !have_same_weights(run_, learner_, step_)) {
        reload();
      } else if (due_save_) {
        save_if_sound(*due_save_);
      }
      if (step_ < run_.last_step()) run_.group.make_room_for_newcomer();
    }
  }

  // Before the weights are saved on schedule, and before an audit, which would take them for a fault of its own step.
  bool is_comparison_due() const {
    return is_due(config_.checkpoint.every_steps) || is_due(config_.validation.every_steps) ||
           is_audited(config_.guards, step_ + 1);
  }

  // A resumed run measures the step of its checkpoint again, so it comes to the same decision.
  bool has_next_step() {
    if (step_ < run_.last_step() && is_due(config_.validation.every_steps)) validate_if_sound();
    if (is_due(run_.task->pseudo_dice_interval())) measure_pseudo_dice();
    stopping_.decide(step_);
    run_.gauges.set_last_step(run_.last_step());
    progress_.value().set_total(run_.last_step());
    return step_ < run_.last_step();
  }

  void measure_pseudo_dice() {
    const Stopwatch stopwatch;
    const Json dice = validator_.pseudo_dice();
    if (dice.is_null()) return;
    run_.events.record(
        "pseudo_dice",
        {{"step", step_}, {"mean", dice["mean"]}, {"classes", dice["classes"]}, {"seconds", stopwatch.seconds()}});
    if (checkpointer_) checkpointer_->step_log().add_pseudo_dice(step_, dice);
    run_.gauges.set_pseudo_dice(dice["classes"]);
    recent_dice_ = "  " + format_pseudo_dice(dice);
    if (!config_.validation.every_steps)
      stopping_.note_metric(step_, dice["mean"], run_.task->pseudo_dice_interval().value());
  }

  bool is_due(std::optional<std::int64_t> every) const { return every && step_ > 0 && step_ % *every == 0; }

  int steps_not_finite() const { return run_.journal.skips_in_a_row(step_, not_finite); }

  void load_newest_state() {
    run_.heartbeat.enter("resuming", config_.guards.write_deadline);
    if (checkpointer_) step_ = checkpointer_->resume(validator_);
    is_loaded_ = true;
    reserve_checkpoint_memory();
    if (run_.group.size() > 1) broadcast_state();
    run_.gauges.start_at(step_, run_.last_step());
    progress_.emplace("training", "step", step_, run_.last_step(), config_.log.every);
  }

  void broadcast_state() {
    step_ = std::stoll(run_.group.broadcast("the step", std::to_string(step_)));
    const std::string state =
        run_.group.broadcast("the state", checkpointer_ ? EncodedTensors(learner_.state()).copy() : "");
    if (!checkpointer_) learner_.restore(decode_tensors(bytes_of(state), "the state from rank 0", Verify::always));
  }

  void record(std::int64_t step, const Json& line, double seconds) {
    const double waiting = batches_.take_waiting_time();
    const StepTimes times{.waiting = waiting, .computing = seconds - waiting};
    if (checkpointer_) checkpointer_->step_log().add_step(step, line, times);
    run_.gauges.add_step(step, line, times);
    if (line["loss"].is_number()) {
      const double loss = line["loss"];
      recent_loss_ = std::lerp(recent_loss_.value_or(loss), loss, 0.1);
    }
    progress_.value().update(step, recent_loss_ ? fmt::format("loss {:.4f}{}", *recent_loss_, recent_dice_) : "");
  }

  // Weights whose last loss was not finite are under suspicion until a finite step or a validation clears them.
  void save_if_sound(Durable durable = Durable::now) {
    if (steps_not_finite() == 0) save(durable);
  }

  void save(Durable durable = Durable::now) {
    // A follower's init must hear of progress too, or it would run out of restarts.
    if (!checkpointer_) run_.heartbeat.report_progress(fmt::format("checkpoint {}", step_));
    if (!checkpointer_ || checkpointer_->save(step_, validator_, durable)) due_save_.reset();
  }

  void validate_if_sound() {
    if (steps_not_finite() > 0) return;
    save(due_save_.value_or(Durable::when_due));
    try {
      const Json value = run_validation(/*is_last=*/false)[run_.metric.name];
      if (value.is_number()) stopping_.note_metric(step_, value, config_.validation.every_steps.value());
    } catch (const NotFinite&) {
      log::warn("step {} is not validated: its logits are not finite", step_);
      run_.events.record("validation_skipped", {{"step", step_}, {"reason", not_finite}});
    }
    reserve_checkpoint_memory();
  }

  void reserve_checkpoint_memory() {
    if (checkpointer_) checkpointer_->reserve_memory();
  }

  Json run_validation(bool is_last) {
    if (checkpointer_) checkpointer_->store().release_memory();  // whole scans need it
    Json summary = validator_.validate(step_, is_last);
    if (checkpointer_) checkpointer_->step_log().add_validation(step_, summary);
    if (const Json& value = summary[run_.metric.name]; value.is_number()) run_.gauges.set_metric(value);
    return summary;
  }

  void roll_back_and_reload() {
    if (checkpointer_) checkpointer_->wait_until_durable();
    roll_back(run_, step_);
    reload();
  }

  void reload() {
    if (checkpointer_) checkpointer_->wait_until_durable();
    step_ = 0;  // nothing in memory may be saved from here on
    load_newest_state();
  }

  Json finish() {
    save_if_sound();
    const Json summary = run_validation(/*is_last=*/true);
    save();
    if (checkpointer_) checkpointer_->write_results(summary);
    run_.files.clean_up(run_.folder().finish_request());  // it must not end an extension too
    return summary;
  }

  void save_before_exit(const Error& cause) {
    progress_.reset();
    try {
      // A stop keeps the place even within a streak; a rollback never goes to such a checkpoint.
      cause.code() == ExitCode::stopped ? save() : save_if_sound();
      checkpointer_->wait_until_durable(true);
    } catch (const Error&) {
      if (cause.code() == ExitCode::stopped) throw;  // 75 would claim a checkpoint
    }
    if (cause.code() == ExitCode::stopped)
      log::info("the checkpoint of step {} is durable", checkpointer_->store().durable_step());
  }

  const Run& run_;
  const Config& config_;
  Learner learner_;
  Stopping stopping_;
  std::unique_ptr<Checkpointer> checkpointer_;
  Validator validator_;
  Batches batches_;
  std::optional<Progress> progress_;
  std::optional<double> recent_loss_;
  std::string recent_dice_;
  bool is_loaded_ = false;
  std::optional<Durable> due_save_;
  std::int64_t step_ = 0;  // how many steps the learner has taken
};

}  // namespace

Json train(const Run& run) { return Training(run).run(); }

}  // namespace trainer
