#include "train/training.h"

#include "base/retry.h"
#include "checkpoint/model_file.h"
#include "system/awake_clock.h"
#include "telemetry/activity.h"
#include "telemetry/metrics.h"
#include "telemetry/progress.h"
#include "train/decisions.h"
#include "train/guarded_step.h"
#include "train/validation.h"

namespace trainer {
namespace {

// A slow disk is waited for. So is a failing one, unless the process is `leaving` or is asked to.
void wait_for_disk(CheckpointStore& store, Metrics* metrics, bool leaving) {
  constexpr Duration pace = std::chrono::milliseconds(50);
  constexpr Duration last_chance = std::chrono::seconds(2);
  bool warned = false;
  for (AwakeClock clock; !store.flush(pace) || (metrics != nullptr && !metrics->flush(pace));) {
    if (!(leaving || stop_requested()) || clock.advance(3 * pace) <= last_chance) continue;
    if (store.flush(pace)) return;  // the checkpoint carries the metrics that are still missing
    if (const auto failure = store.failure()) {
      throw Error(ExitCode::io_error,
                  "{} The durable checkpoint is that of step {}. Make room, or mend the disk, and start again.",
                  *failure, store.durable_step());
    }
    if (!std::exchange(warned, true)) {
      log::warn("the exit waits for a slow output disk. The durable checkpoint is that of step {}.",
                store.durable_step());
    }
  }
}

class Training {
 public:
  explicit Training(const Run& run)
      : run_(run),
        config_(run.config()),
        last_step_(config_.train.steps.value()),
        metrics_(real_file_system(), run.folder.metrics()),
        store_(real_file_system(), run.folder, run.manifest.run_id, config_.checkpoint, run.events,
               [&run](std::int64_t step) { run.heartbeat.report_progress(fmt::format("checkpoint {}", step)); }),
        learner_(config_, run.manifest.plan),
        validator_(run, learner_, store_),
        batches_(run) {}

  Json run() {
    load_newest_state();
    try {
      adopt_changes(run_, step_ + 1);
      take_steps();
      return finish();
    } catch (const Error& error) {
      wind_up(error);
      throw;
    }
  }

 private:
  void take_steps() {
    if (steps_not_finite() >= config_.guards.skips_in_a_row) go_back();
    while (step_ < last_step_) {
      if (is_due(config_.validation.every_steps)) validate();
      const Json line = guarded_step(run_, learner_, batches_, step_ + 1);
      record(++step_, line);
      save_is_due_ |= take_save_request() || is_due(config_.checkpoint.every_steps);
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
    auto checkpoint = store_.recover(run_.journal);
    if (checkpoint) {
      learner_.restore(checkpoint->state);
      validator_.restore(checkpoint->state);
    } else {
      if (config_.init_from) require_first_weights(*config_.init_from, run_.manifest);
      for (const std::string& note : learner_.start()) {
        log::info("init_from: {}", note);
        run_.events.record("first_weights_adapted", {{"change", note}});
      }
    }
    const std::int64_t step = checkpoint ? checkpoint->label.step : 0;
    const std::int64_t reached = metrics_.rewind(step, checkpoint ? checkpoint->state.metadata["metrics"] : "");
    step_ = step;
    run_.events.record(checkpoint ? "resumed" : "started",
                       {{"step", step_}, {"replays", std::max<std::int64_t>(reached - step_, 0)}});
    if (checkpoint) log::info("resumed from step {}", step_);
    if (!checkpoint && reached > 0)
      log::warn("the run had reached step {}, but has no checkpoint, so it starts from step 0", reached);
    progress_.emplace("training", "step", step_, last_step_, config_.log.every);
  }

  void record(std::int64_t step, const Json& line) {
    metrics_.record(step, line);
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
    run_.heartbeat.enter("saving", config_.guards.write_deadline);
    if (step_ == 0 || !learner_.weights_are_finite()) return;
    const Activity activity(fmt::format("the checkpoint of step {}", step_));
    TensorSet state = learner_.state();
    state.metadata["metrics"] = metrics_.unsynced();
    const auto best_model = validator_.add_to(state);
    store_.save(step_, run_.journal, std::move(state));
    save_is_due_ = false;
  }

  void validate() {
    if (steps_not_finite() > 0) return;
    save();
    try {
      validator_.validate(step_);
    } catch (const NotFinite&) {
      log::warn("step {} is not validated: its scores are not finite", step_);
      run_.events.record("validation_skipped", {{"step", step_}, {"reason", not_finite}});
    }
  }

  void go_back() {
    wait_until_durable();
    roll_back(run_, step_);
    step_ = 0;  // nothing in memory may be saved from here on
    load_newest_state();
  }

  Json finish() {
    save_if_sound();
    const Json summary = validator_.validate(step_);
    save();
    store_.publish(run_.folder.summary(), to_pretty(summary));
    wait_until_durable();
    // The model comes last: it is what marks the run as finished.
    const Json& figure = summary[run_.manifest.plan.score_name()];
    const EncodedTensors model = encode_model({.plan = run_.manifest.plan,
                                               .step = step_,
                                               .score = figure.is_null() ? 0 : figure.get<double>(),
                                               .weights = learner_.weights()});
    retry_write([&] { write_durably(real_file_system(), run_.folder.model(), model.pieces()); });
    return summary;
  }

  void wait_until_durable(bool leaving = false) {
    run_.heartbeat.enter("syncing", config_.guards.write_deadline);
    wait_for_disk(store_, &metrics_, leaving);
  }

  void wind_up(const Error& cause) {
    progress_.reset();
    try {
      // A stop keeps the place even within a streak; a rollback never goes to such a checkpoint.
      cause.code() == ExitCode::stopped ? save() : save_if_sound();
      wait_until_durable(true);
    } catch (const Error&) {
      if (cause.code() == ExitCode::stopped) throw;  // 75 would claim a checkpoint
    }
    if (cause.code() == ExitCode::stopped) log::info("the checkpoint of step {} is durable", store_.durable_step());
  }

  const Run& run_;
  const Config& config_;
  const std::int64_t last_step_;
  Metrics metrics_;
  CheckpointStore store_;
  Learner learner_;
  Validator validator_;
  Batches batches_;
  std::optional<Progress> progress_;
  std::optional<double> recent_loss_;
  bool save_is_due_ = false;
  std::int64_t step_ = 0;  // how many steps the learner has behind it
};

}  // namespace

Json train(const Run& run) { return Training(run).run(); }

void sync_staged_checkpoint(const RunFolder& folder, const Manifest& manifest, const Journal& journal, Events& events,
                            Heartbeat& heartbeat) {
  heartbeat.enter("syncing", manifest.config.guards.write_deadline);
  CheckpointStore store(real_file_system(), folder, manifest.run_id, manifest.config.checkpoint, events, [](auto) {});
  store.recover(journal);
  wait_for_disk(store, nullptr, true);
}

void require_first_weights(const fs::path& path, const Manifest& manifest) {
  if (checksum_of_weights(path) == manifest.first_weights) return;
  throw BadFile(path, "holds other weights than this run was started from. Name those, or choose another output.");
}

std::optional<Json> finished_summary(const RunFolder& folder, std::int64_t steps) {
  const auto model = read_model_if_whole(folder.model());
  if (!model || model->step != steps || !is_present(folder.summary())) return std::nullopt;
  try {
    Json summary = read_json(folder.summary());
    return summary.contains("step") && summary["step"] == steps ? std::optional(summary) : std::nullopt;
  } catch (const BadFile&) {
    return std::nullopt;
  }
}

}  // namespace trainer
