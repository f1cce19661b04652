#include "train/validator.h"

#include "base/checksum.h"
#include "base/log.h"
#include "base/requests.h"
#include "checkpoint/model_file.h"
#include "inference/ensemble.h"
#include "task/validation.h"
#include "train/decisions.h"

namespace trainer {

Validator::Validator(const Run& run, Learner& learner, CheckpointStore* store)
    : run_(run), learner_(learner), store_(store) {
  if (store == nullptr) return;
  const auto best = read_model_if_whole(run.folder().best_model());
  if (best && best->metrics.contains(run.metric.name)) best_value_ = best->metrics.at(run.metric.name);
}

Json Validator::validate(std::int64_t step, bool is_last) {
  const Config& config = run_.config;
  run_.heartbeat.enter("validating", config.guards.step_deadline);
  const auto mirror_axes = config.validation.tta ? run_.manifest.plan.mirror_axes : std::vector<int>();
  const Validation validation{
      .config = config,
      .step = step,
      .is_last = is_last,
      .predictor = as_ensemble({as_predictor(run_.network, config.compute)}, mirror_axes, [&] { validation.tick(); }),
      .weights_checksum = [&] { return checksum(EncodedTensors(learner_.weights()).pieces()); },
      .cases = run_.cases_for(Role::validation),
      .is_quarantined = [&](std::size_t index) { return run_.journal.is_quarantined(run_.name_of(index), step + 1); },
      .quarantine = [&](std::size_t index, const std::string& cause) { quarantine(run_, index, step + 1, cause); },
      .publish =
          [&](const fs::path& path, std::string contents) {
            if (store_ != nullptr) store_->publish(path, std::move(contents));
          },
      .files = run_.files,
      .group = run_.group,
      .heartbeat = run_.heartbeat,
      .events = run_.events};
  const Json summary = summarize_validation(*run_.task, validation, config.data.fold.has_value());
  const Json& value = summary[run_.metric.name];
  run_.events.record("validated", {{"step", step}, {run_.metric.name, value}});
  if (store_ != nullptr && !value.is_null()) keep_if_best(summary);
  return summary;
}

Json Validator::pseudo_dice() const {
  const auto tick = [&] {
    run_.heartbeat.enter("validating", std::max(run_.config.guards.step_deadline, run_.config.guards.load_deadline));
    throw_if_stop_requested();
  };
  return run_.task->pseudo_dice(as_ensemble({as_predictor(run_.network, run_.config.compute)}, {}, tick),
                                run_.cases_for(Role::validation), run_.group);
}

std::shared_ptr<const std::string> Validator::add_to(TensorSet& state) const {
  auto file = unsynced_best_.lock();
  if (file) {
    state.tensors["best"] = {.dtype = "U8", .shape = {std::ssize(*file)}, .bytes = bytes_of(*file)};
    state.metadata["best_score"] = to_line(best_value_.value());
  }
  return file;
}

void Validator::restore(const TensorSet& state) {
  if (!state.tensors.contains("best")) return;
  const double value = parse_json(state.metadata.at("best_score"), "the checkpoint");
  if (best_value_ && !run_.metric.beats(value, *best_value_)) return;
  best_value_ = value;
  unsynced_best_ = store_->publish(run_.folder().best_model(), std::string(text_of(state.tensors.at("best").bytes)));
}

void Validator::keep_if_best(const Json& summary) {
  const std::int64_t step = summary.at("step");
  const Metric& metric = run_.metric;
  const double value = summary.at(metric.name);
  const bool best = !best_value_ || metric.beats(value, *best_value_);
  log::info("step {}: {} {:.4f}{}", step, metric.title, value, best && best_value_ ? ", the best so far" : "");
  if (!best) return;
  best_value_ = value;
  const ModelFile model = run_.model(summary, learner_.weights());
  unsynced_best_ = store_->publish(run_.folder().best_model(), encode_model(model).copy());
  run_.events.record("best_model", {{"step", step}, {metric.name, value}});
}

}  // namespace trainer
