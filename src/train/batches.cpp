#include "train/batches.h"

#include "base/requests.h"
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
  std::vector<CaseFacts> facts;
  facts.reserve(run.cases->size());
  for (std::size_t index = 0; index < run.cases->size(); ++index) facts.push_back(run.facts_of(index));
  return [cases = run.cases, facts, plan = run.manifest.plan, augment = run.config().augment](const Draw& draw) {
    const Activity activity(fmt::format("loading {} for step {}", cases->name(draw.case_index), draw.step));
    return make_sample(cases->open(draw.case_index), facts[draw.case_index], draw, plan, augment);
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
      for (const Draw& draw : draws) batch.push_back(wait_for(draw));
      return batch;
    } catch (const BadCase& fault) {
      quarantine(run_, draws[batch.size()].case_index, step, fault);
    }
  }
}

std::vector<Draw> Batches::draws_for(std::int64_t step) const {
  return draw_batch(run_.config(), run_.journal.timeline(step), step, cases_,
                    [&](std::size_t index) { return !run_.journal.is_quarantined(run_.cases->name(index), step); });
}

Sample Batches::wait_for(const Draw& draw) {
  while (true) {
    throw_if_stop_requested();
    if (auto sample = loader_.take(draw, std::chrono::milliseconds(50))) {
      run_.heartbeat.beat();
      return std::move(*sample);
    }
  }
}

}  // namespace trainer
