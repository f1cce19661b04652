#include "base/retry.h"
#include "image/agreement.h"
#include "image/geometry.h"
#include "predict/scores.h"
#include "predict/segment.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"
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

void write_mask(const Run& run, const std::string& name, const MaskFile& file) {
  run.heartbeat.enter("writing a mask", run.config().guards.write_deadline);
  const fs::path path = run.folder.validation() / (name + file.ending);
  retry_write([&] {
    make_directories(real_file_system(), path.parent_path());
    write_durably(real_file_system(), path, file.contents);
  });
}

// At the run's last step it fills `mask` too.
Json score_case(const Run& run, const PatchModel& model, std::size_t index, std::int64_t step, MaskFile& mask) {
  const Config& config = run.config();
  const Activity activity(fmt::format("validating {} at step {}", run.name_of(index), step));
  run.heartbeat.enter("validating", config.guards.step_deadline);
  const PreparedCase prepared = run.cases->open(index);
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
  if (is_last) {
    mask = run.encode_mask(prepared.source_header,
                           to_source_labels(std::move(result.mask), prepared.source_grid, plan.labeling));
  }
  return scored;
}

// Each rank scores one of `cases`, and all learn all scores.
void score_round(const Run& run, const PatchModel& model, std::span<const std::size_t> cases, std::int64_t step,
                 Scores& scores) {
  MaskFile mask;
  Json own;
  if (const auto rank = static_cast<std::size_t>(run.team.ranks().rank); rank < cases.size()) {
    own = outcome_of([&] { return score_case(run, model, cases[rank], step, mask); });
  }
  const auto outcomes =
      run.team.gather("the scores of " + run.name_of(cases[0]), to_line(Json::array({own, mask.ending})));
  const auto masks = run.team.gather("the masks", std::move(mask.contents));
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const Json outcome = Json::parse(outcomes[i]);
    const auto scored = accept_outcome(run, outcome[0], cases[i], step);
    if (!scored) continue;
    const std::string& name = run.name_of(cases[i]);
    if (run.team.leads() && !masks[i].empty()) write_mask(run, name, {.ending = outcome[1], .contents = masks[i]});
    scores[name] = *scored;
    run.heartbeat.report_progress(fmt::format("validated {} at step {}", name, step));
  }
}

}  // namespace

Json score_masks(const Run& run, const PatchModel& model, std::int64_t step, const std::string& weights,
                 CheckpointStore* store) {
  const Config& config = run.config();
  const fs::path progress_path = run.folder.validation() / ".progress.json";
  const auto subject =
      fmt::format("{} of {}: {} {} {} {}", step, config.train.steps.value(), weights, config.validation.mirror,
                  to_line(config.validation.largest_component), config.validation.tolerance);
  Scores scores = store != nullptr ? recall_scores(progress_path, subject) : Scores();
  scores = Json::parse(run.team.broadcast("the scores so far", to_line(scores))).get<Scores>();
  if (!scores.empty()) run.events.record("validation_resumed", {{"step", step}, {"cases", scores.size()}});

  const auto cases = run.cases_for(Role::validation);
  std::vector<std::size_t> due = cases;
  std::erase_if(due, [&](std::size_t index) {
    return scores.contains(run.name_of(index)) || run.journal.is_quarantined(run.name_of(index), step + 1);
  });
  Progress progress("validating", "case", std::ssize(cases) - std::ssize(due), std::ssize(cases), config.log.every);
  for (std::span<const std::size_t> rest = due; !rest.empty();) {
    const std::size_t count = std::min<std::size_t>(rest.size(), run.team.size());
    score_round(run, model, rest.first(count), step, scores);
    if (store != nullptr) store->publish(progress_path, to_sealed({{"subject", subject}, {"scores", scores}}));
    rest = rest.subspan(count);
    progress.update(std::ssize(cases) - std::ssize(rest));
  }

  std::vector<std::string> left_out;
  for (const std::size_t index : cases) {
    if (!scores.contains(run.name_of(index))) left_out.push_back(run.name_of(index));
  }
  Json summary{{"left_out", left_out}};
  if (step == config.train.steps) summary["tolerance"] = config.validation.tolerance;
  summary.update(summarize(scores, run.manifest.plan.labeling));
  return summary;
}

}  // namespace trainer
