#include "train/batches.h"

#include "base/requests.h"
#include "telemetry/activity.h"
#include "train/decisions.h"

namespace trainer {

Batches::Batches(const Run& run)
    : run_(run),
      cases_(run.cases_for(Role::training)),
      loader_(run.config().data.workers.value(),
              [cases = run.cases, patch = run.manifest.plan.patch, augment = run.config().augment](const Draw& draw) {
                const Activity activity(fmt::format("loading {} for step {}", cases->name(draw.case_index), draw.step));
                return make_sample(cases->open(draw.case_index), draw, patch, augment);
              }) {}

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
