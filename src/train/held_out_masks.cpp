#include "base/retry.h"
#include "image/agreement.h"
#include "image/geometry.h"
#include "predict/scores.h"
#include "predict/segment.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"
#include "train/decisions.h"
#include "train/held_out.h"

namespace trainer {
namespace {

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

void write_mask(const Run& run, const std::string& name, const PreparedCase& prepared, Mask mask) {
  run.heartbeat.enter("writing a mask", run.config().guards.write_deadline);
  const MaskFile file = run.encode_mask(
      prepared.source_header, to_source_labels(std::move(mask), prepared.source_grid, run.manifest.plan.labeling));
  const fs::path path = run.folder.validation() / (name + file.ending);
  retry_write([&] {
    make_directories(real_file_system(), path.parent_path());
    write_durably(real_file_system(), path, file.contents);
  });
}

std::optional<Json> score_case(const Run& run, const PatchModel& model, std::size_t index, std::int64_t step) {
  const Config& config = run.config();
  const std::string& name = run.name_of(index);
  if (run.journal.is_quarantined(name, step + 1)) return std::nullopt;
  const Activity activity(fmt::format("validating {} at step {}", name, step));
  run.heartbeat.enter("validating", config.guards.step_deadline);
  PreparedCase prepared;
  try {
    prepared = run.cases->open(index);
  } catch (const BadCase& fault) {
    quarantine(run, index, step + 1, fault);
    return std::nullopt;
  }

  const Plan& plan = run.manifest.plan;
  const auto tick = [&] {
    run.heartbeat.beat();
    throw_if_stop_requested();
  };
  const auto cleaned = find_targets(plan.labeling, config.validation.largest_component, "validation.largest_component");
  Segmentation result = segment(prepared, plan, model, {.largest_component = cleaned, .tick = tick});

  const bool is_last = step == config.train.steps;
  std::optional<SurfaceOptions> surface;
  if (is_last) {
    const Grid grid = reorient(prepared.source_grid, to_canonical(prepared.source_grid));
    surface = {.spacing = spacing_of(grid), .tolerance = config.validation.tolerance, .tick = tick};
  }
  const CaseFacts facts = run.facts_of(index);
  Json scored{{"dataset", run.manifest.datasets[run.manifest.cases[index].dataset].name},
              {"classes", measure_agreement(prepared.truth, result.mask, plan.labeling, facts.annotated, surface)}};
  if (plan.head.target != HeadTarget::none) {
    scored["probabilities"] = by_output(plan.head, result.probabilities);
    scored["answers"] = answers_for(prepared, facts, plan);
  }
  if (is_last) write_mask(run, name, prepared, std::move(result.mask));
  return scored;
}

}  // namespace

Json score_masks(const Run& run, const PatchModel& model, std::int64_t step, const std::string& weights,
                 CheckpointStore& store) {
  const Config& config = run.config();
  const fs::path progress_path = run.folder.validation() / ".progress.json";
  const auto subject =
      fmt::format("{} of {}: {} {} {} {}", step, config.train.steps.value(), weights, config.validation.mirror,
                  to_line(config.validation.largest_component), config.validation.tolerance);
  Scores scores = recall_scores(progress_path, subject);
  if (!scores.empty()) run.events.record("validation_resumed", {{"step", step}, {"cases", scores.size()}});

  const auto cases = run.cases_for(Role::validation);
  std::vector<std::string> left_out;
  Progress progress("validating", "case", std::ssize(scores), std::ssize(cases), config.log.every);
  for (const std::size_t index : cases) {
    const std::string& name = run.name_of(index);
    if (scores.contains(name)) continue;
    if (const auto scored = score_case(run, model, index, step)) {
      scores[name] = *scored;
      store.publish(progress_path, to_sealed({{"subject", subject}, {"scores", scores}}));
      run.heartbeat.report_progress(fmt::format("validated {} at step {}", name, step));
    } else {
      left_out.push_back(name);
    }
    progress.update(std::ssize(scores) + std::ssize(left_out));
  }

  Json summary{{"left_out", left_out}};
  if (step == config.train.steps) summary["tolerance"] = config.validation.tolerance;
  summary.update(summarize(scores, run.manifest.plan.labeling));
  return summary;
}

}  // namespace trainer
