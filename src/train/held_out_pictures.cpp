#include "predict/classify.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"
#include "train/batches.h"
#include "train/held_out.h"

namespace trainer {
namespace {

constexpr std::int64_t pictures_per_round = 32;  // for each rank

// Classifies this rank's pictures, which are every so many, with loader threads working ahead.
class Classifier {
 public:
  Classifier(const Run& run, const PatchModel& model, const std::vector<Draw>& draws)
      : run_(run),
        model_(model),
        draws_(draws),
        loader_(run.config().data.workers.value(),
                [load = run.load_picture, plan = run.manifest.plan](const Draw& draw) {
                  return Sample{.draw = draw, .image = view_to_classify(load(draw.case_index), plan)};
                }) {}

  Json outcome_at(std::size_t place, std::int64_t step) {
    const Config& config = run_.config();
    std::vector<Draw> next;
    for (auto i = place; i < draws_.size() && std::ssize(next) <= 2 * config.data.workers.value();
         i += run_.team.size()) {
      next.push_back(draws_[i]);
    }
    loader_.expect(next);
    const Activity activity(fmt::format("validating {} at step {}", run_.name_of(next[0].case_index), step));
    run_.heartbeat.enter("validating", std::max(config.guards.step_deadline, config.guards.load_deadline));
    return outcome_of([&] { return classify(wait_for_sample(loader_, next[0], run_.heartbeat).image, model_); });
  }

 private:
  const Run& run_;
  const PatchModel& model_;
  const std::vector<Draw>& draws_;
  Loader loader_;
};

}  // namespace

Json score_pictures(const Run& run, const PatchModel& model, std::int64_t step, CheckpointStore* store) {
  const Config& config = run.config();
  const Plan& plan = run.manifest.plan;
  std::vector<Draw> draws;
  std::vector<std::string> left_out;
  for (const std::size_t index : run.cases_for(Role::validation)) {
    if (run.journal.is_quarantined(run.name_of(index), step + 1)) {
      left_out.push_back(run.name_of(index));
    } else {
      draws.push_back({.case_index = index});
    }
  }

  Classifier classifier(run, model, draws);
  std::vector<Classified> pictures;
  Progress progress("validating", "picture", 0, std::ssize(draws), config.log.every);
  const std::int64_t ranks = run.team.size();
  for (std::int64_t first = 0; first < std::ssize(draws); first += pictures_per_round * ranks) {
    const std::int64_t end = std::min(first + (pictures_per_round * ranks), std::ssize(draws));
    Json own = Json::array();
    for (auto i = first + run.team.ranks().rank; i < end; i += ranks) own.push_back(classifier.outcome_at(i, step));
    std::vector<Json> outcomes;
    for (const auto& text : run.team.gather(fmt::format("the scores from picture {}", first), to_line(own))) {
      outcomes.push_back(Json::parse(text));
    }
    for (auto i = first; i < end; ++i) {
      const std::size_t index = draws[i].case_index;
      if (const auto scores = accept_outcome(run, outcomes[i % ranks][(i - first) / ranks], index, step)) {
        pictures.push_back({.name = run.name_of(index),
                            .scores = scores->get<std::vector<float>>(),
                            .answers = picture_answers(run.facts_of(index), plan.head)});
      } else {
        left_out.push_back(run.name_of(index));
      }
    }
    progress.update(end);
  }
  if (store != nullptr && step == config.train.steps)
    store->publish(run.folder.validation() / predictions_name, to_csv(pictures, plan.head));
  Json summary{{"left_out", left_out}};
  summary.update(summarize(pictures, plan.head));
  return summary;
}

}  // namespace trainer
