#include "task/segmentation/sampling.h"

#include <algorithm>
#include <cmath>

#include "image/class_set.h"
#include "sampling/intensity_augmentation.h"
#include "sampling/placement.h"

namespace trainer {

std::vector<Draw> draw_patches(const BatchRequest& request, double foreground_fraction) {
  const auto& [seed, timeline, step, size, cases, usable] = request;
  const Key batch_key = Key(static_cast<std::uint64_t>(seed)).with("sample").with(timeline).with(step);
  // The last slots oversample the foreground. A batch of one has no slots to divide, so chance decides.
  const auto forced = size > 1 ? std::lround(size * foreground_fraction)
                               : static_cast<int>(Random(batch_key).chance(foreground_fraction));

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

Sample make_patch(const PreparedCase& prepared, const CaseAnnotation& annotation, const Draw& draw,
                  const SegmentationPlan& plan, const Augmentation& augment) {
  const Key key(draw.seed);
  const Int3 patch = plan.patch_in_scan();
  const Placement placement = draw_placement(prepared, patch, draw.on_foreground, augment, key);
  Sample sample{.draw = draw, .image = warp(prepared.image, placement, patch, plan.padding())};
  Mask mask = warp(prepared.label, placement, patch);
  sample.image.shape = mask.shape = plan.patch;
  augment_intensities(sample.image, augment, key);
  if (!plan.head.names.empty()) sample.targets["head"] = head_targets(mask.voxels, prepared, annotation, plan);
  sample.targets["annotated"] = std::vector<float>(annotation.annotated.begin(), annotation.annotated.end());
  sample.targets["mask"] = std::move(mask);
  return sample;
}

std::vector<float> head_targets(std::span<const std::uint8_t> labels, const PreparedCase& prepared,
                                const CaseAnnotation& annotation, const SegmentationPlan& plan) {
  std::vector<float> targets(plan.head.names.size(), unknown_target);
  if (plan.head.target == HeadType::multi_label) {
    const bool whole = !plan.labeling.with_ignored || std::ranges::count(labels, ignored_class) == 0;
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const bool held = std::ranges::any_of(labels, ClassSet(plan.labeling.targets[i].classes));
      if (annotation.annotated[i] && (held || whole)) targets[i] = held ? 1 : 0;
    }
  } else if (plan.head.target == HeadType::single_label && annotation.case_class >= 0) {
    // A case's label is wrong for a patch that misses its lesion.
    const ClassSet within(plan.head.within);
    const bool has_lesion = std::ranges::any_of(
        prepared.foreground, [&](const auto& offsets) { return within(prepared.label.voxels[offsets.front()]); });
    if (has_lesion && std::ranges::none_of(labels, within)) return targets;
    std::ranges::fill(targets, 0.0F);
    targets[annotation.case_class] = 1;
  }
  return targets;
}

}  // namespace trainer
