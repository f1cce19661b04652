#include "train/validator.h"

#include "base/checksum.h"
#include "base/log.h"
#include "base/requests.h"
#include "checkpoint/model_file.h"
#include "inference/ensemble.h"
#include "task/validation.h"
#include "train/decisions.h"

namespace trainer {

Validated validate(const Run& run, Learner& learner, std::int64_t step, bool is_last,
                   std::function<void(const fs::path&, std::string)> publish) {
  const Config& config = run.config;
  run.heartbeat.enter("validating", config.guards.step_deadline);
  const auto mirror_axes = run.manifest.plan.tta_axes(config.validation.tta);
  const Validation validation{
      .config = config,
      .step = step,
      .is_last = is_last,
      .predictor = as_ensemble({as_predictor(run.network, config.compute)}, mirror_axes, [&] { validation.tick(); }),
      .weights_checksum = [&] { return checksum(EncodedTensors(learner.weights()).pieces()); },
      .cases = run.cases_for(Role::validation),
      .is_quarantined = [&](std::size_t index) { return run.journal.is_quarantined(run.name_of(index), step + 1); },
      .quarantine = [&](std::size_t index, const std::string& cause) { quarantine(run, index, step + 1, cause); },
      .publish = std::move(publish),
      .files = run.files,
      .group = run.group,
      .heartbeat = run.heartbeat,
      .events = run.events};
  Validated result = run.task->validate(validation);
  run.events.record("validated", {{"step", step}, {run.metric.name, result.scores.value()}});
  return result;
}

std::optional<QuickScores> measure_quickly(const Run& run) {
  const auto tick = [&] {
    run.heartbeat.enter("validating", std::max(run.config.guards.step_deadline, run.config.guards.load_deadline));
    throw_if_stop_requested();
  };
  return run.task->measure_quickly(as_ensemble({as_predictor(run.network, run.config.compute)}, {}, tick),
                                   run.cases_for(Role::validation), run.group);
}

}  // namespace trainer
