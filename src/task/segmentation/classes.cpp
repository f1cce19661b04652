#include "task/segmentation/classes.h"

#include <fmt/ranges.h>

#include <set>

#include "base/log.h"
#include "image/class_set.h"
#include "plan/laterality.h"
#include "task/segmentation/planning.h"
#include "task/segmentation/recipe.h"

namespace trainer {
namespace {

// Its volume is 0 if the case has none of these classes.
Occurrence occurrence_in(const Fingerprint& fingerprint, const LabelCoding& coding, const ClassSet& classes) {
  Occurrence all;
  for (const auto& [value, geometry] : fingerprint.geometry) {
    const auto index = coding.classes.find(value);
    if (index == coding.classes.end() || !classes(static_cast<std::uint8_t>(index->second))) continue;
    const Real3& spacing = fingerprint.spacing;
    const double volume = static_cast<double>(fingerprint.values.at(value)) * spacing[0] * spacing[1] * spacing[2];
    all.volume += volume;
    for (int axis = 0; axis < 3; ++axis) {
      all.centroid[axis] = std::lerp(all.centroid[axis], geometry.centroid[axis], volume / all.volume);
    }
    all.thickness = std::lerp(all.thickness, geometry.thickness, volume / all.volume);
  }
  return all;
}

std::vector<ClassOccurrences> find_occurrences(const std::vector<CheckedCase>& cases, const Manifest& manifest,
                                               const Labeling& labeling, bool only_training) {
  std::vector<ClassOccurrences> found;
  for (const Target& target : labeling.targets) {
    ClassOccurrences& occurrences = found.emplace_back(target.name);
    const ClassSet classes(target.classes);
    for (std::size_t i = 0; i < cases.size(); ++i) {
      const CaseRecord& record = manifest.cases[i];
      if (only_training ? record.role != Role::training : !cases[i].informs_plan()) continue;
      const Occurrence here = occurrence_in(cases[i].fingerprint, manifest.datasets[record.dataset].coding, classes);
      if (here.volume > 0) occurrences.by_case[record.name] = here;
    }
  }
  return found;
}

void review_mirroring(const CheckedRun& run) {
  const SegmentationPlan plan = segmentation_plan(run.manifest.plan);
  const bool was_chosen = run.manifest.requested.at("augment").at("mirror_axes") == "auto";
  const std::vector<Laterality> laterality = find_laterality(all_occurrences(run.cases, run.manifest, plan.labeling));
  std::set<int> explained;
  for (const auto& [axis, classes, reversed_cases] : laterality) {
    if (!reversed_cases.empty()) {
      log::warn(
          "{} lie the other way round from most cases in {}. Check whether the labels are swapped there, or the "
          "header's orientation is wrong.",
          fmt::join(classes, " and "), fmt::join(reversed_cases, ", "));
    }
    if (!explained.insert(axis).second) continue;
    const char name = axis_name(axis);
    const std::string reason = classes.size() == 1
                                   ? fmt::format("the class {} has a side", classes[0])
                                   : fmt::format("{} and {} lie on opposite sides along it", classes[0], classes[1]);
    if (mirrors_scan_axis(plan, axis)) {
      log::warn("training mirrors {}, but {}, so the model may confuse the sides. Take {} out of augment.mirror_axes.",
                name, reason, name);
    } else if (was_chosen) {
      log::info("{} is not mirrored, since {}; augment.mirror_axes overrides that", name, reason);
    }
  }
  const bool may_mirror = read_keys<Augmentation>(run.config.values).mirror > 0;
  if (was_chosen && may_mirror && plan.mirror_axes.empty() && !run.config.train.time_limit &&
      is_short_run(run.config.train.steps)) {
    log::info("training does not mirror, since {} steps are too few to gain from it; augment.mirror overrides that",
              run.config.train.steps);
  }
}

}  // namespace

std::vector<ClassOccurrences> training_occurrences(const CheckedRun& run) {
  const Labeling labeling = segmentation_plan(run.manifest.plan).labeling;
  return find_occurrences(run.cases, run.manifest, labeling, /*only_training=*/true);
}

std::vector<ClassOccurrences> all_occurrences(const std::vector<CheckedCase>& cases, const Manifest& manifest,
                                              const Labeling& labeling) {
  return find_occurrences(cases, manifest, labeling, /*only_training=*/false);
}

void review_classes(const CheckedRun& run) {
  const std::vector<ClassOccurrences> classes = training_occurrences(run);
  if (std::ranges::all_of(classes, [](const ClassOccurrences& each) { return each.by_case.empty(); })) {
    throw Error(ExitCode::bad_data, "the masks of all training cases are empty, such as {}. Check how they were saved.",
                run.cases.front().files.label);
  }
  for (const auto& [name, by_case] : classes) {
    if (by_case.empty()) log::warn("no training case has the class {}, so it cannot be learnt", name);
  }
  review_mirroring(run);
}

}  // namespace trainer
