#include "predict/classify.h"
#include "telemetry/activity.h"
#include "telemetry/progress.h"
#include "train/batches.h"
#include "train/decisions.h"
#include "train/held_out.h"

namespace trainer {

Json score_pictures(const Run& run, const PatchModel& model, std::int64_t step, CheckpointStore& store) {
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

  const int workers = config.data.workers.value();
  Loader loader(workers, [load = run.load_picture, plan](const Draw& draw) {
    return Sample{.draw = draw, .image = view_to_classify(load(draw.case_index), plan)};
  });
  std::vector<Classified> pictures;
  Progress progress("validating", "picture", 0, std::ssize(draws), config.log.every);
  for (auto draw = draws.begin(); draw != draws.end(); progress.update(++draw - draws.begin())) {
    loader.expect({draw, draw + std::min<std::ptrdiff_t>((2 * workers) + 1, draws.end() - draw)});
    const std::size_t index = draw->case_index;
    const Activity activity(fmt::format("validating {} at step {}", run.name_of(index), step));
    run.heartbeat.enter("validating", std::max(config.guards.step_deadline, config.guards.load_deadline));
    try {
      pictures.push_back({.name = run.name_of(index),
                          .scores = classify(wait_for_sample(loader, *draw, run.heartbeat).image, model),
                          .answers = picture_answers(run.facts_of(index), plan.head)});
    } catch (const BadCase& fault) {
      quarantine(run, index, step + 1, fault);
      left_out.push_back(run.name_of(index));
    }
  }
  if (step == config.train.steps)
    store.publish(run.folder.validation() / predictions_name, to_csv(pictures, plan.head));
  Json summary{{"left_out", left_out}};
  summary.update(summarize(pictures, plan.head));
  return summary;
}

}  // namespace trainer
