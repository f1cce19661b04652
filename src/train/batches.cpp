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

Batch Batches::take(std::int64_t step) {
  const Config& config = run_.config();
  const Stopwatch stopwatch;
  while (true) {
    run_.heartbeat.enter("loading", config.guards.load_deadline);
    Batch batch{.draws = draws_for(step)};
    const std::vector<Draw> needed = needed_here(batch.draws);
    const std::int64_t steps_ahead = 1 + (config.data.workers.value() / std::ssize(needed));
    std::vector<Draw> expected = needed;
    for (auto later = step + 1; later <= std::min(step + steps_ahead, config.train.steps.value()); ++later) {
      std::ranges::copy(needed_here(draws_for(later)), std::back_inserter(expected));
    }
    loader_.expect(expected);

    std::string fault;
    try {
      for (const Draw& draw : needed) batch.share.push_back(wait_for_sample(loader_, draw, run_.heartbeat));
    } catch (const BadCase& error) {
      fault = to_line(Json::array({needed[batch.share.size()].case_index, error.what()}));
    }
    fault = run_.team.first_of(fmt::format("the batch of step {}", step), fault);
    if (fault.empty()) {
      mix_up(batch.share, config.augment.mixup);
      std::erase_if(batch.share, [&](const Sample& sample) { return !is_own(sample.draw.slot); });
      waited_ += stopwatch.seconds();
      return batch;
    }
    const Json bad = Json::parse(fault);
    quarantine(run_, bad[0], step, bad[1]);
  }
}

bool Batches::is_own(int slot) const {
  const int size = run_.config().train.batch_size.value();
  return slot >= run_.team.ranks().first_slot(size) && slot < run_.team.ranks().end_slot(size);
}

// Mixup pairs a slot with its mirror image in the batch, which may be another rank's.
std::vector<Draw> Batches::needed_here(const std::vector<Draw>& draws) const {
  const bool mixes = run_.config().augment.mixup > 0;
  std::vector<Draw> needed;
  std::ranges::copy_if(draws, std::back_inserter(needed), [&](const Draw& draw) {
    return is_own(draw.slot) || (mixes && is_own(static_cast<int>(draws.size()) - 1 - draw.slot));
  });
  return needed;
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
