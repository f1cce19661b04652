#include "sampling/sample.h"

#include <cmath>

#include "sampling/appearance.h"
#include "sampling/placement.h"

namespace trainer {

std::vector<Draw> draw_batch(const Config& config, std::int64_t timeline, std::int64_t step, const CasePool& cases,
                             const std::function<bool(std::size_t)>& usable) {
  const Key batch_key = Key(static_cast<std::uint64_t>(config.seed)).with("sample").with(timeline).with(step);
  const int size = config.train.batch_size.value();
  // The last slots are the foreground's. A batch of one has no slots to share out, so it draws lots.
  const double share = config.data.foreground_share;
  const auto forced = size > 1 ? std::lround(size * share) : static_cast<int>(Random(batch_key).chance(share));

  std::vector<Draw> draws;
  for (int slot = 0; slot < size; ++slot) {
    for (std::int64_t attempt = 0; std::ssize(draws) == slot; ++attempt) {
      const Key key = batch_key.with(slot).with(attempt);
      const std::size_t index = cases.draw(key);
      if (!usable(index)) continue;
      draws.push_back({.step = step,
                       .slot = slot,
                       .case_index = index,
                       .on_foreground = slot >= size - forced,
                       .seed = key.bits()});
    }
  }
  return draws;
}

Sample make_sample(const PreparedCase& prepared, const CaseFacts& facts, const Draw& draw, const Plan& plan,
                   const AugmentConfig& augment) {
  const Key key(draw.seed);
  const Placement placement = draw_placement(prepared, plan.patch, draw.on_foreground, augment, key);
  Sample sample{.draw = draw,
                .image = warp(prepared.image, placement, plan.patch),
                .label = warp(prepared.label, placement, plan.patch),
                .annotated = {facts.annotated.begin(), facts.annotated.end()},
                .answers = {}};
  sample.answers = head_answers(sample.label.voxels, prepared, facts, plan);
  vary_appearance(sample.image, augment, key);
  return sample;
}

}  // namespace trainer
