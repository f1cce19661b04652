#include "train/batches.h"

#include "base/requests.h"
#include "sampling/picture_sample.h"
#include "telemetry/activity.h"
#include "train/decisions.h"

namespace trainer {

namespace {

CasePool pool_of(const Run& run) {
  CasePool pool;
  for (const std::size_t index : run.cases_for(Role::training)) {
    pool.add(index, run.manifest.datasets[run.manifest.cases[index].dataset].case_weight);
  }
  return pool;
}

std::function<Sample(const Draw&)> sample_maker(const Run& run) {
  std::vector<std::pair<std::string, CaseFacts>> known;
  known.reserve(run.manifest.cases.size());
  for (std::size_t i = 0; i < run.manifest.cases.size(); ++i) known.emplace_back(run.name_of(i), run.facts_of(i));
  return [cases = run.cases, load_picture = run.load_picture, known = std::move(known), plan = run.manifest.plan,
          augment = run.config().augment](const Draw& draw) {
    const auto& [name, facts] = known[draw.case_index];
    const Activity activity(fmt::format("loading {} for step {}", name, draw.step));
    return plan.task == Task::segmentation
               ? make_sample(cases->open(draw.case_index), facts, draw, plan, augment)
               : make_picture_sample(load_picture(draw.case_index), facts, draw, plan, augment);
  };
}

}  // namespace

Batches::Batches(const Run& run)
    : run_(run), cases_(pool_of(run)), loader_(run.config().data.workers.value(), sample_maker(run)) {}

std::vector<Sample> Batches::take(std::int64_t step) {
  const Config& config = run_.config();
  const int steps_ahead = 1 + (config.data.workers.value() / config.train.batch_size.value());
  while (true) {
    run_.heartbeat.enter("loading", config.guards.load_deadline);
    const std::vector<Draw> draws = draws_for(step);
    std::vector<Draw> expected = draws;
    for (auto later = step + 1; later <= std::min(step + steps_ahead, config.train.steps.value()); ++later) {
      std::ranges::copy(draws_for(later), std::back_inserter(expected));
    }
    loader_.expect(expected);

    std::vector<Sample> batch;
    try {
      for (const Draw& draw : draws) batch.push_back(wait_for_sample(loader_, draw, run_.heartbeat));
      mix_up(batch, config.augment.mixup);
      return batch;
    } catch (const BadCase& fault) {
      quarantine(run_, draws[batch.size()].case_index, step, fault);
    }
  }
}

std::vector<Draw> Batches::draws_for(std::int64_t step) const {
  const auto draw = run_.manifest.plan.task == Task::segmentation ? draw_batch : draw_pictures;
  return draw(run_.config(), run_.journal.timeline(step), step, cases_,
              [&](std::size_t index) { return !run_.journal.is_quarantined(run_.name_of(index), step); });
}

Sample wait_for_sample(Loader& loader, const Draw& draw, Heartbeat& heartbeat) {
  while (true) {
    throw_if_stop_requested();
    if (auto sample = loader.take(draw, std::chrono::milliseconds(50))) {
      heartbeat.beat();
      return std::move(*sample);
    }
  }
}

}  // namespace trainer
