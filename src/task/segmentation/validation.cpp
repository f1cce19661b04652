#include "task/validation.h"

#include "base/checksum.h"
#include "checkpoint/run_folder.h"
#include "image/mask_metrics.h"
#include "task/segmentation/postprocessing.h"
#include "task/segmentation/segment.h"
#include "task/segmentation/training.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"

namespace trainer {
namespace {

// By its name, a checksum of all that a case's result depends on, besides the weights and the settings.
using CaseInputs = std::map<std::string, std::string>;

// Keeps the results of those cases whose `inputs` are as they were.
CaseMetrics read_progress(const fs::path& path, const std::string& subject, const CaseInputs& inputs) {
  try {
    const Json stored = read_sealed(path);
    if (stored.at("subject") != subject) return {};
    const auto before = stored.value("inputs", CaseInputs());
    auto results = stored.at("scores").get<CaseMetrics>();
    std::erase_if(results, [&](const auto& result) {
      const std::string& name = result.first;
      return !inputs.contains(name) || !before.contains(name) || inputs.at(name) != before.at(name);
    });
    return results;
  } catch (const Error&) {
    return {};  // missing or damaged, so the cases are validated again
  }
}

// The progress file holds all results so far, so writing it after each case would take quadratic time. It is written
// once it would grow by a twentieth, or once twenty times as long as the last write took has passed.
class SavingPace {
 public:
  bool is_due(std::size_t results) const { return results >= next_count_ || Clock::now() >= next_time_; }

  void save(std::size_t results, const std::function<void()>& write) {
    const auto start = Clock::now();
    write();
    next_count_ = results + (results / 20);
    next_time_ = start + (20 * (Clock::now() - start));
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::size_t next_count_ = 0;
  Clock::time_point next_time_;
};

Json named_targets(const std::vector<float>& targets, const Head& head) {
  Json named = Json::object();
  for (std::size_t i = 0; const float target : targets) {
    named[head.names[i++]] = target == unknown_target ? Json() : Json(target > 0);
  }
  return named;
}

}  // namespace

// At the run's last step it fills `mask` too, and `draft` if postprocessing would change that mask.
Json SegmentationTraining::validate_case(const Validation& validation, std::size_t index, MaskFile& mask,
                                         std::string& draft) const {
  const CaseRecord& record = records_[index];
  const Activity activity(fmt::format("validating {} at step {}", record.name, validation.step));
  validation.heartbeat.enter("validating", validation.config.guards.step_deadline);
  const PreparedCase prepared = cases_->open(index);
  const auto tick = [&] { validation.tick(); };
  const bool with_probabilities = needs_probabilities(fixed_cleanups_) || needs_probabilities(choice_.all_steps());
  Segmentation segmented =
      segment(prepared, plan_, validation.predictor, {.with_mean_probabilities = with_probabilities, .tick = tick});
  postprocess(segmented.draft, prepared.source_grid, plan_.labeling, fixed_cleanups_);

  std::optional<ShapeOptions> shapes;
  if (validation.is_last) shapes = {.tolerance = keys_.tolerance, .tick = tick};
  const CaseAnnotation annotation = annotation_of(index);
  const auto measure = [&](const Mask& predicted, std::vector<bool> targets) {
    for (std::size_t i = 0; i < targets.size(); ++i) targets[i] = targets[i] && annotation.annotated[i];
    return compute_mask_metrics(prepared.truth, predicted, prepared.reoriented_grid(), plan_.labeling, targets, shapes);
  };
  Json result{{"dataset", datasets_[record.dataset].name},
              {"classes", measure(segmented.draft.mask, annotation.annotated)}};
  if (const auto keys = keys_not_annotated(plan_.labeling, annotation.annotated); !keys.empty())
    result["not_annotated"] = keys;
  if (Json alternatives = choice_.try_steps(segmented.draft, prepared.source_grid, measure); !alternatives.empty()) {
    result["alternatives"] = std::move(alternatives);
    if (validation.is_last) draft = encode_draft(segmented.draft);
  }
  if (plan_.head.target != HeadType::none) {
    result["probabilities"] = by_output(plan_.head, segmented.probabilities);
    result["answers"] = named_targets(head_targets(prepared.label.voxels, prepared, annotation, plan_), plan_.head);
  }
  if (validation.is_last) {
    result["confusions"] = count_confusions(prepared.truth, segmented.draft.mask);
    mask = encode_mask_(prepared.source_header,
                        to_source_labels(std::move(segmented.draft.mask), prepared, plan_.labeling));
  }
  return result;
}

// Each rank validates one of `cases`, and all learn all results.
void SegmentationTraining::validate_round(const Validation& validation, std::span<const std::size_t> cases,
                                          CaseMetrics& results) const {
  ProcessGroup& group = validation.group;
  MaskFile mask;
  std::string draft;
  Json own;
  if (const auto rank = static_cast<std::size_t>(group.ranks().rank); rank < cases.size()) {
    own = outcome_of([&] { return validate_case(validation, cases[rank], mask, draft); });
  }
  const auto outcomes =
      group.gather("the metrics of " + records_[cases[0]].name, to_line(Json::array({own, mask.ending})));
  const auto masks = group.gather("the masks", std::move(mask.contents));
  const auto drafts = group.gather("the masks' drafts", std::move(draft));
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const Json outcome = from_line(outcomes[i]);
    const auto result = validation.accept(outcome[0], cases[i]);
    if (!result) continue;
    const std::string& name = records_[cases[i]].name;
    if (group.is_leader() && !masks[i].empty()) {
      ValidationMasks(validation, plan_.labeling, encode_mask_)
          .write(name, {.ending = outcome[1], .contents = masks[i]}, drafts[i], cases_->sources(cases[i]));
    }
    results[name] = *result;
  }
}

Validated SegmentationTraining::validate(const Validation& validation) const {
  const Config& config = validation.config;
  ProcessGroup& group = validation.group;
  const fs::path progress_path = RunFolder{config.output}.validation_progress();
  const auto subject = fmt::format("{} of {}, with lesions: {} {} {} {} {}", validation.step,
                                   validation.is_last ? validation.step : config.train.steps,
                                   validation.weights_checksum(), config.validation.tta.value_or(plan_.uses_tta()),
                                   to_line(postprocessing_steps(plan_.labeling, fixed_cleanups_)),
                                   to_line(postprocessing_steps(plan_.labeling, choice_.all_steps())), keys_.tolerance);
  CaseInputs inputs;
  for (const std::size_t index : validation.cases) {
    const CaseRecord& record = records_[index];
    inputs[record.name] = checksum(to_line(
        {record.checksum, datasets_[record.dataset].coding, annotation_of(index).annotated, record.case_class}));
  }
  CaseMetrics results = group.is_leader() ? read_progress(progress_path, subject, inputs) : CaseMetrics();
  results = from_line(group.broadcast("the metrics so far", to_line(results))).get<CaseMetrics>();
  if (!results.empty()) {
    validation.events.record("validation_resumed", {{"step", validation.step}, {"cases", results.size()}});
  }

  const std::vector<std::size_t>& cases = validation.cases;
  std::vector<std::size_t> due = cases;
  std::erase_if(due, [&](std::size_t i) { return results.contains(records_[i].name) || validation.is_quarantined(i); });
  Progress progress("validating", "case", std::ssize(cases) - std::ssize(due), std::ssize(cases), config.log.every);
  SavingPace pace;
  for (std::span<const std::size_t> rest = due; !rest.empty();) {
    const std::size_t count = std::min<std::size_t>(rest.size(), group.size());
    validate_round(validation, rest.first(count), results);
    if (count == rest.size() || pace.is_due(results.size())) {
      pace.save(results.size(), [&] {
        validation.publish(progress_path, to_sealed({{"subject", subject}, {"inputs", inputs}, {"scores", results}}));
      });
      validation.heartbeat.report_progress(
          fmt::format("validated {} cases at step {}", results.size(), validation.step));
    }
    rest = rest.subspan(count);
    progress.update(std::ssize(cases) - std::ssize(rest));
  }

  return summarize(validation, std::move(results));
}

Validated SegmentationTraining::summarize(const Validation& validation, CaseMetrics results) const {
  std::vector<std::string> left_out;
  for (const std::size_t index : validation.cases) {
    if (!results.contains(records_[index].name)) left_out.push_back(records_[index].name);
  }
  Json summary{{"left_out", left_out}};
  if (validation.is_last) summary["tolerance"] = keys_.tolerance;
  if (const Json confused = take_confusions(results, plan_.labeling); !confused.empty())
    summary["confusions"] = confused;

  if (validation.is_last) validation.publish(RunFolder{validation.config.output}.case_results(), to_line(results));
  summary.update(choice_.summarize({results}));
  Plan chosen_plan;
  chosen_plan.postprocessing = summary.value("postprocessing", std::vector<Json>());
  const std::vector<Cleanup> chosen = cleanups_of(chosen_plan, plan_.labeling);
  if (validation.is_last && validation.group.is_leader()) {
    const ValidationMasks masks(validation, plan_.labeling, encode_mask_);
    for (const std::size_t index : validation.cases) {
      if (results.contains(records_[index].name))
        masks.finish(records_[index].name, chosen, [&] { return cases_->open(index); }, cases_->sources(index));
    }
    masks.remove_all_but(results);
  }
  return {.scores = read_scores(summary, ""), .details = summary, .postprocessing = chosen_plan.postprocessing};
}

}  // namespace trainer
