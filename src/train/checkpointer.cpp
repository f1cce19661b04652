#include "train/checkpointer.h"

#include "base/retry.h"
#include "checkpoint/model_file.h"
#include "device/threads.h"
#include "model/fine_tuning.h"
#include "system/awake_clock.h"
#include "telemetry/activity.h"

namespace trainer {
namespace {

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

}  // namespace

Checkpointer::Checkpointer(const Run& run, Learner& learner, Stopping& stopping)
    : run_(run),
      learner_(learner),
      stopping_(stopping),
      step_log_(run),
      store_(run.files, run.folder(), run.manifest.run_id, run.config.checkpoint, run.events,
             [&run](std::int64_t step) { run.heartbeat.report_progress(fmt::format("checkpoint {}", step)); }) {}

std::int64_t Checkpointer::resume(Validator& validator) {
  auto checkpoint = store_.recover(run_.journal);
  if (checkpoint) {
    learner_.restore(checkpoint->state);
    validator.restore(checkpoint->state);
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
  return step;
}

void Checkpointer::start_from_step_zero() {
  learner_.initialize();
  InitialWeights& weights = run_.initial_weights;
  if (!weights.are_given()) return;
  weights.require_checksum(run_.manifest.first_weights);
  for (const std::string& note : load_pretrained(*run_.network, weights.tensors(), weights.path())) {
    log::info("init_from: {}", note);
    run_.events.record("first_weights_adapted", {{"change", note}});
  }
}

bool Checkpointer::save(std::int64_t step, const Validator& validator, Durable durable) {
  run_.heartbeat.enter("saving", run_.config.guards.write_deadline);
  const Stopwatch stopwatch;
  if (step == 0 || !learner_.is_sound()) return false;
  const Activity activity(fmt::format("the checkpoint of step {}", step));
  TensorSet state = learner_.state();
  state.metadata["metrics"] = step_log_.unsynced();
  stopping_.add_to(state);
  const auto best_model = validator.add_to(state);
  store_.save(step, run_.journal, std::move(state), durable, on_compute_threads);
  step_log_.add_saving(stopwatch.seconds());
  run_.gauges.add_saving(stopwatch.seconds());
  return true;
}

void Checkpointer::reserve_memory() { store_.reserve_memory(EncodedTensors(learner_.state()).size()); }

void Checkpointer::wait_until_durable(bool leaving) {
  run_.heartbeat.enter("syncing", run_.config.guards.write_deadline);
  wait_for_disk(store_, &step_log_, leaving);
}

void Checkpointer::write_results(const Json& summary) {
  store_.publish(run_.folder().summary(), to_pretty(summary));
  wait_until_durable();
  // The model comes last: it is what marks the run as finished.
  const EncodedTensors model = encode_model(run_.model(summary, learner_.weights()));
  retry_write([&] { run_.folder().ledger(run_.files).write(run_.folder().model(), model.pieces()); });
}

void sync_staged_checkpoint(FileSystem& files, const RunSettings& settings, const std::string& run_id,
                            const Journal& journal, Events& events, Heartbeat& heartbeat) {
  heartbeat.enter("syncing", settings.guards.write_deadline);
  CheckpointStore store(files, {settings.output}, run_id, settings.checkpoint, events, [](auto) {});
  store.recover(journal);
  wait_for_disk(store, nullptr, true);
}

}  // namespace trainer
