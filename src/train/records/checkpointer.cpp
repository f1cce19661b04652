#include "train/records/checkpointer.h"

#include "base/retry.h"
#include "checkpoint/model_file.h"
#include "checkpoint/upgrade.h"
#include "device/threads.h"
#include "distributed/process_group.h"
#include "model/fine_tuning.h"
#include "system/awake_clock.h"
#include "telemetry/activity.h"
#include "train/records/best_model.h"
#include "train/records/step_log.h"

namespace trainer {
namespace {

constexpr const char* step_subject = "the step";
constexpr const char* state_subject = "the state";

void wait_for_disk(CheckpointStore& store, StepLog* step_log, bool leaving) {
  constexpr Duration pace = std::chrono::milliseconds(50);
  constexpr Duration last_chance = std::chrono::seconds(2);
  bool warned = false;
  bool has_named_failure = false;
  for (AwakeClock clock; !store.flush(pace) || (step_log != nullptr && !step_log->flush(pace));) {
    if (const auto failure = store.failure(); failure && !std::exchange(has_named_failure, true)) {
      log::warn("{} The run waits for this write.", *failure);
    }
    if (!(leaving || stop_requested()) || clock.advance(3 * pace) <= last_chance) continue;
    if (store.flush(pace)) return;  // the checkpoint carries the metrics that are still missing
    if (const auto failure = store.failure()) {
      throw Error(ExitCode::io_error,
                  "{} The durable checkpoint is at step {}. Free some space, or fix the disk, and start again.",
                  *failure, store.durable_step());
    }
    if (!std::exchange(warned, true)) {
      log::warn("the exit waits for a slow output disk. The durable checkpoint is at step {}.", store.durable_step());
    }
  }
}

class LeaderCheckpointer final : public Checkpointer {
 public:
  LeaderCheckpointer(const Run& run, Learner& learner, Stopping& stopping)
      : run_(run),
        learner_(learner),
        stopping_(stopping),
        step_log_(run),
        store_(run.files, run.folder(), run.manifest.run_id, run.config.checkpoint, run.events,
               [&run](std::int64_t step) { run.heartbeat.report_progress(fmt::format("checkpoint {}", step)); }),
        best_(run, store_) {}

  std::int64_t resume() override {
    const std::int64_t step = load_newest();
    reserve_memory();
    if (run_.group.size() > 1) {
      run_.group.broadcast(step_subject, std::to_string(step));
      run_.group.broadcast(state_subject, EncodedTensors(learner_.state()).copy());
    }
    return step;
  }

  bool save(std::int64_t step, Durable durable) override {
    run_.heartbeat.enter("saving", run_.config.guards.write_deadline);
    const Stopwatch stopwatch;
    if (step == 0 || !learner_.is_sound()) return false;
    const Activity activity(fmt::format("the checkpoint of step {}", step));
    TensorSet state = learner_.state();
    state.metadata["metrics"] = step_log_.unsynced();
    stopping_.add_to(state);
    const auto best_model = best_.add_to(state);
    store_.save(step, run_.journal, std::move(state), durable, on_compute_threads);
    step_log_.add_saving(stopwatch.seconds());
    run_.gauges.add_saving(stopwatch.seconds());
    return true;
  }

  void wait_until_durable() override { sync(/*leaving=*/false); }

  void save_before_exit(std::int64_t step, bool worth_saving, const Error& cause) override {
    if (!has_loaded_) return;
    const bool is_stop = cause.code() == ExitCode::stopped;
    try {
      if (worth_saving) save(step, Durable::now);
      sync(/*leaving=*/true);
    } catch (const Error&) {
      if (is_stop) throw;  // the exit code of a stop promises a checkpoint, so this error replaces it
    }
    if (is_stop) log::info("the checkpoint of step {} is durable", store_.durable_step());
  }

  void reserve_memory() override { store_.reserve_memory(EncodedTensors(learner_.state()).size()); }
  void release_memory() override { store_.release_memory(); }

  void publish(const fs::path& path, const std::string& contents) override { store_.publish(path, contents); }
  void add_step(std::int64_t step, const Json& line, const StepTimes& times) override {
    step_log_.add_step(step, line, times);
  }
  void add_quick_scores(std::int64_t step, const QuickScores& scores) override {
    step_log_.add_quick_scores(step, scores);
  }

  void add_validation(std::int64_t step, const Validated& result) override {
    best_.consider(step, result, learner_);
    step_log_.add_validation(step, result.scores);
  }

  void write_results(std::int64_t step, const Validated& result, const Json& summary) override {
    store_.publish(run_.folder().summary(), to_pretty(summary));
    wait_until_durable();
    // The model comes last: it is what marks the run as finished.
    const EncodedTensors model = encode_model(run_.model(step, result, learner_.weights()));
    retry_write([&] { run_.folder().ledger(run_.files).write(run_.folder().model(), model.pieces()); });
  }

 private:
  std::int64_t load_newest() {
    auto checkpoint = store_.recover(run_.journal);
    if (checkpoint) {
      upgrade_checkpoint(checkpoint->state, run_.folder());
      learner_.restore(checkpoint->state);
      best_.restore(checkpoint->state);
    } else {
      start_from_step_zero();
    }
    stopping_.restore(checkpoint ? checkpoint->state : TensorSet());
    run_.initial_weights.release();
    const std::int64_t step = checkpoint ? checkpoint->label.step : 0;
    const std::int64_t reached = step_log_.rewind(step, checkpoint ? checkpoint->state.metadata["metrics"] : "");
    run_.events.record(
        checkpoint ? "resumed" : "started",
        {{"step", step}, {"replays", std::max<std::int64_t>(reached - step, 0)}, {"ranks", run_.group.size()}});
    if (checkpoint) log::info("resumed from step {}", step);
    if (!checkpoint && reached > 0)
      log::warn("the run had reached step {}, but has no checkpoint, so it starts from step 0", reached);
    has_loaded_ = true;
    return step;
  }

  void start_from_step_zero() {
    learner_.initialize();
    InitialWeights& weights = run_.initial_weights;
    if (!weights.are_given()) return;
    weights.require_checksum(run_.manifest.first_weights);
    for (const std::string& note : load_pretrained(*run_.network, weights.tensors(), weights.path())) {
      log::info("init_from: {}", note);
      run_.events.record("first_weights_adapted", {{"change", note}});
    }
  }

  void sync(bool leaving) {
    run_.heartbeat.enter("syncing", run_.config.guards.write_deadline);
    wait_for_disk(store_, &step_log_, leaving);
  }

  const Run& run_;
  Learner& learner_;
  Stopping& stopping_;
  StepLog step_log_;
  CheckpointStore store_;
  BestModel best_;
  bool has_loaded_ = false;
};

class FollowerCheckpointer final : public Checkpointer {
 public:
  FollowerCheckpointer(const Run& run, Learner& learner) : run_(run), learner_(learner) {}

  std::int64_t resume() override {
    const std::int64_t step = std::stoll(run_.group.broadcast(step_subject, ""));
    const std::string state = run_.group.broadcast(state_subject, "");
    learner_.restore(decode_tensors(bytes_of(state), "the state from rank 0", Verify::always));
    return step;
  }

  // Its init must hear of progress too, or it would run out of restarts.
  bool save(std::int64_t step, Durable /*durable*/) override {
    run_.heartbeat.report_progress(fmt::format("checkpoint {}", step));
    return true;
  }

 private:
  const Run& run_;
  Learner& learner_;
};

}  // namespace

std::unique_ptr<Checkpointer> make_checkpointer(const Run& run, Learner& learner, Stopping& stopping) {
  if (run.group.is_leader()) return std::make_unique<LeaderCheckpointer>(run, learner, stopping);
  return std::make_unique<FollowerCheckpointer>(run, learner);
}

void sync_staged_checkpoint(FileSystem& files, const RunSettings& settings, const std::string& run_id,
                            const Journal& journal, Events& events, Heartbeat& heartbeat) {
  heartbeat.enter("syncing", settings.guards.write_deadline);
  CheckpointStore store(files, {settings.output}, run_id, settings.checkpoint, events, [](auto) {});
  store.recover(journal);
  wait_for_disk(store, nullptr, true);
}

}  // namespace trainer
