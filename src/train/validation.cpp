#include "train/validation.h"

#include "base/checksum.h"
#include "base/retry.h"
#include "checkpoint/model_file.h"
#include "image/agreement.h"
#include "image/geometry.h"
#include "predict/ensemble.h"
#include "predict/scores.h"
#include "predict/segment.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"
#include "train/decisions.h"

namespace trainer {
namespace {

constexpr int summary_format = 1;

Scores recall_scores(const fs::path& path, const std::string& subject) {
  try {
    const Json stored = read_sealed(path);
    return stored.at("subject") == subject ? stored.at("scores").get<Scores>() : Scores();
  } catch (const Error&) {
    return {};  // missing or damaged, so the cases are scored again
  }
}

Json answers_for(const PreparedCase& prepared, const CaseFacts& facts, const Plan& plan) {
  Json named = Json::object();
  for (std::size_t i = 0; const float answer : head_answers(prepared.label.voxels, prepared, facts, plan)) {
    named[plan.head.names[i++]] = answer == unknown_answer ? Json() : Json(answer > 0);
  }
  return named;
}

}  // namespace

Validator::Validator(const Run& run, Learner& learner, CheckpointStore& store)
    : run_(run), learner_(learner), store_(store) {
  if (const auto best = read_model_if_whole(run.folder.best_model())) best_dice_ = best->mean_dice;
}

Json Validator::validate(std::int64_t step) {
  const Config& config = run_.config();
  run_.heartbeat.enter("validating", config.guards.step_deadline);
  const fs::path progress_path = run_.folder.validation() / ".progress.json";
  const auto subject = fmt::format("{} of {}: {} {} {} {}", step, config.train.steps.value(),
                                   checksum(EncodedTensors(learner_.weights()).pieces()), config.validation.mirror,
                                   to_line(config.validation.largest_component), config.validation.tolerance);
  Scores scores = recall_scores(progress_path, subject);
  if (!scores.empty()) run_.events.record("validation_resumed", {{"step", step}, {"cases", scores.size()}});

  const auto cases = run_.cases_for(Role::validation);
  std::vector<std::string> left_out;
  Progress progress("validating", "case", std::ssize(scores), std::ssize(cases), config.log.every);
  for (const std::size_t index : cases) {
    const std::string& name = run_.cases->name(index);
    if (scores.contains(name)) continue;
    if (const auto scored = score_case(index, step)) {
      scores[name] = *scored;
      store_.publish(progress_path, to_sealed({{"subject", subject}, {"scores", scores}}));
      run_.heartbeat.report_progress(fmt::format("validated {} at step {}", name, step));
    } else {
      left_out.push_back(name);
    }
    progress.update(std::ssize(scores) + std::ssize(left_out));
  }

  Json summary{
      {"version", summary_format}, {"step", step}, {"held_out", config.data.fold.has_value()}, {"left_out", left_out}};
  if (step == config.train.steps) summary["tolerance"] = config.validation.tolerance;
  summary.update(summarize(scores, run_.manifest.plan.labeling));
  run_.events.record("validated", {{"step", step}, {"mean_dice", summary["mean_dice"]}});
  if (!summary["mean_dice"].is_null()) keep_if_best(step, summary["mean_dice"]);
  return summary;
}

std::shared_ptr<const std::string> Validator::add_to(TensorSet& state) const {
  auto file = unsynced_best_.lock();
  if (file) {
    state.tensors["best"] = {.dtype = "U8", .shape = {std::ssize(*file)}, .bytes = bytes_of(*file)};
    state.metadata["best_dice"] = to_line(best_dice_.value());
  }
  return file;
}

void Validator::restore(const TensorSet& state) {
  if (!state.tensors.contains("best")) return;
  const double dice = parse_json(state.metadata.at("best_dice"), "the checkpoint");
  if (best_dice_ >= dice) return;
  best_dice_ = dice;
  unsynced_best_ = store_.publish(run_.folder.best_model(), std::string(text_of(state.tensors.at("best").bytes)));
}

std::optional<Json> Validator::score_case(std::size_t index, std::int64_t step) {
  const Config& config = run_.config();
  const std::string& name = run_.cases->name(index);
  if (run_.journal.is_quarantined(name, step + 1)) return std::nullopt;
  const Activity activity(fmt::format("validating {} at step {}", name, step));
  run_.heartbeat.enter("validating", config.guards.step_deadline);
  PreparedCase prepared;
  try {
    prepared = run_.cases->open(index);
  } catch (const BadCase& fault) {
    quarantine(run_, index, step + 1, fault);
    return std::nullopt;
  }

  const Plan& plan = run_.manifest.plan;
  const auto tick = [&] {
    run_.heartbeat.beat();
    throw_if_stop_requested();
  };
  const auto model =
      as_ensemble({learner_.patch_model()}, config.validation.mirror ? plan.mirror_axes : std::vector<int>(), tick);
  const auto cleaned = find_targets(plan.labeling, config.validation.largest_component, "validation.largest_component");
  Segmentation result = segment(prepared, plan, model, {.largest_component = cleaned, .tick = tick});

  const bool is_last = step == config.train.steps;
  std::optional<SurfaceOptions> surface;
  if (is_last) {
    const Grid grid = reorient(prepared.source_grid, to_canonical(prepared.source_grid));
    surface = {.spacing = spacing_of(grid), .tolerance = config.validation.tolerance, .tick = tick};
  }
  const CaseFacts facts = run_.facts_of(index);
  Json scored{{"dataset", run_.manifest.datasets[run_.manifest.cases[index].dataset].name},
              {"classes", measure_agreement(prepared.truth, result.mask, plan.labeling, facts.annotated, surface)}};
  if (plan.head.target != HeadTarget::none) {
    scored["probabilities"] = by_output(plan.head, result.probabilities);
    scored["answers"] = answers_for(prepared, facts, plan);
  }
  if (is_last) write_mask(name, prepared, std::move(result.mask));
  return scored;
}

void Validator::write_mask(const std::string& name, const PreparedCase& prepared, Mask mask) {
  run_.heartbeat.enter("writing a mask", run_.config().guards.write_deadline);
  const fs::path path = run_.folder.validation() / (name + ".nii.gz");
  const std::string file = run_.encode_labels(
      prepared.source_header, to_source_labels(std::move(mask), prepared.source_grid, run_.manifest.plan.labeling));
  retry_write([&] {
    make_directories(real_file_system(), path.parent_path());
    write_durably(real_file_system(), path, file);
  });
}

void Validator::keep_if_best(std::int64_t step, double mean_dice) {
  const bool best = !best_dice_ || mean_dice > *best_dice_;
  log::info("step {}: mean Dice {:.4f}{}", step, mean_dice, best && best_dice_ ? ", the best so far" : "");
  if (!best) return;
  best_dice_ = mean_dice;
  const ModelFile model{
      .plan = run_.manifest.plan, .step = step, .mean_dice = mean_dice, .weights = learner_.weights()};
  unsynced_best_ = store_.publish(run_.folder.best_model(), encode_model(model).copy());
  run_.events.record("best_model", {{"step", step}, {"mean_dice", mean_dice}});
}

}  // namespace trainer
