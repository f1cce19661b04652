#include "train/validation.h"

#include "base/checksum.h"
#include "base/log.h"
#include "base/requests.h"
#include "checkpoint/model_file.h"
#include "predict/ensemble.h"
#include "train/held_out.h"

namespace trainer {
namespace {

constexpr int summary_format = 1;

}  // namespace

Validator::Validator(const Run& run, Learner& learner, CheckpointStore* store)
    : run_(run), learner_(learner), store_(store) {
  if (store == nullptr) return;
  if (const auto best = read_model_if_whole(run.folder.best_model())) best_score_ = best->score;
}

Json Validator::validate(std::int64_t step) {
  const Config& config = run_.config();
  const Plan& plan = run_.manifest.plan;
  run_.heartbeat.enter("validating", config.guards.step_deadline);
  const auto model =
      as_ensemble({learner_.patch_model()}, config.validation.mirror ? plan.mirror_axes : std::vector<int>(), [&] {
        run_.heartbeat.beat();
        throw_if_stop_requested();
      });
  Json summary{{"version", summary_format}, {"step", step}, {"held_out", config.data.fold.has_value()}};
  summary.update(plan.task == Task::segmentation
                     ? score_masks(run_, model, step, checksum(EncodedTensors(learner_.weights()).pieces()), store_)
                     : score_pictures(run_, model, step, store_));
  const Json& score = summary[plan.score_name()];
  run_.events.record("validated", {{"step", step}, {plan.score_name(), score}});
  if (store_ != nullptr && !score.is_null()) keep_if_best(step, score);
  return summary;
}

std::shared_ptr<const std::string> Validator::add_to(TensorSet& state) const {
  auto file = unsynced_best_.lock();
  if (file) {
    state.tensors["best"] = {.dtype = "U8", .shape = {std::ssize(*file)}, .bytes = bytes_of(*file)};
    state.metadata["best_score"] = to_line(best_score_.value());
  }
  return file;
}

void Validator::restore(const TensorSet& state) {
  if (!state.tensors.contains("best")) return;
  const double score = parse_json(state.metadata.at("best_score"), "the checkpoint");
  if (best_score_ >= score) return;
  best_score_ = score;
  unsynced_best_ = store_->publish(run_.folder.best_model(), std::string(text_of(state.tensors.at("best").bytes)));
}

void Validator::keep_if_best(std::int64_t step, double score) {
  const Plan& plan = run_.manifest.plan;
  const bool best = !best_score_ || score > *best_score_;
  log::info("step {}: {} {:.4f}{}", step, plan.task == Task::segmentation ? "mean Dice" : plan.score_name(), score,
            best && best_score_ ? ", the best so far" : "");
  if (!best) return;
  best_score_ = score;
  const ModelFile model{.plan = plan, .step = step, .score = score, .weights = learner_.weights()};
  unsynced_best_ = store_->publish(run_.folder.best_model(), encode_model(model).copy());
  run_.events.record("best_model", {{"step", step}, {plan.score_name(), score}});
}

}  // namespace trainer
