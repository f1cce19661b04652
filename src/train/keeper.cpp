#include "train/keeper.h"

#include "base/retry.h"
#include "checkpoint/model_file.h"
#include "device/threads.h"
#include "system/awake_clock.h"
#include "telemetry/activity.h"

namespace trainer {
namespace {

void wait_for_disk(CheckpointStore& store, Records* records, bool leaving) {
  constexpr Duration pace = std::chrono::milliseconds(50);
  constexpr Duration last_chance = std::chrono::seconds(2);
  bool warned = false;
  for (AwakeClock clock; !store.flush(pace) || (records != nullptr && !records->flush(pace));) {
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

}  // namespace

Keeper::Keeper(const Run& run, Learner& learner)
    : run_(run),
      learner_(learner),
      records_(run),
      store_(real_file_system(), run.folder, run.manifest.run_id, run.config().checkpoint, run.events,
             [&run](std::int64_t step) { run.heartbeat.report_progress(fmt::format("checkpoint {}", step)); }) {}

std::int64_t Keeper::resume(Validator& validator) {
  auto checkpoint = store_.recover(run_.journal);
  if (checkpoint) {
    learner_.restore(checkpoint->state);
    validator.restore(checkpoint->state);
  } else {
    if (const auto& path = run_.config().init_from) require_first_weights(*path, run_.manifest);
    for (const std::string& note : learner_.start()) {
      log::info("init_from: {}", note);
      run_.events.record("first_weights_adapted", {{"change", note}});
    }
  }
  const std::int64_t step = checkpoint ? checkpoint->label.step : 0;
  const std::int64_t reached = records_.rewind(step, checkpoint ? checkpoint->state.metadata["metrics"] : "");
  run_.events.record(checkpoint ? "resumed" : "started",
                     {{"step", step}, {"replays", std::max<std::int64_t>(reached - step, 0)}});
  if (checkpoint) log::info("resumed from step {}", step);
  if (!checkpoint && reached > 0)
    log::warn("the run had reached step {}, but has no checkpoint, so it starts from step 0", reached);
  return step;
}

bool Keeper::save(std::int64_t step, const Validator& validator) {
  run_.heartbeat.enter("saving", run_.config().guards.write_deadline);
  const Stopwatch stopwatch;
  if (step == 0 || !learner_.weights_are_finite()) return false;
  const Activity activity(fmt::format("the checkpoint of step {}", step));
  TensorSet state = learner_.state();
  state.metadata["metrics"] = records_.unsynced();
  const auto best_model = validator.add_to(state);
  store_.save(step, run_.journal, std::move(state), on_compute_threads);
  records_.add_saving(stopwatch.seconds());
  run_.gauges.add_saving(stopwatch.seconds());
  return true;
}

void Keeper::wait_until_durable(bool leaving) {
  run_.heartbeat.enter("syncing", run_.config().guards.write_deadline);
  wait_for_disk(store_, &records_, leaving);
}

void Keeper::write_results(std::int64_t step, const Json& summary) {
  store_.publish(run_.folder.summary(), to_pretty(summary));
  wait_until_durable();
  // The model comes last: it is what marks the run as finished.
  const Json& figure = summary[run_.manifest.plan.score_name()];
  const EncodedTensors model = encode_model({.plan = run_.manifest.plan,
                                             .step = step,
                                             .score = figure.is_null() ? 0 : figure.get<double>(),
                                             .weights = learner_.weights()});
  retry_write([&] { write_durably(real_file_system(), run_.folder.model(), model.pieces()); });
}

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
