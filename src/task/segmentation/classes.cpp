#include "task/segmentation/classes.h"

#include <fmt/ranges.h>

#include <set>

#include "base/log.h"
#include "cache/case_store.h"
#include "image/class_set.h"
#include "plan/laterality.h"
#include "sampling/augmentation.h"
#include "system/text.h"
#include "task/segmentation/planning.h"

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
    all.least_volume = std::min(all.least_volume, geometry.least_volume);
    all.intensity = std::lerp(all.intensity, geometry.intensity, volume / all.volume);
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

bool is_of_heart(const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [](const std::string& name) {
    return (side_named_in(name) && !has_side_of_body(name)) || lower_case(name) == "lv" || lower_case(name) == "rv";
  });
}

void review_mirroring(const CheckedRun& run) {
  const SegmentationPlan plan = segmentation_plan(run.manifest.plan);
  const bool was_chosen = run.manifest.requested.at("augment").at("mirror_axes") == "auto";
  const std::vector<Laterality> laterality = find_laterality(all_occurrences(run.cases, run.manifest, plan.labeling));
  std::set<int> explained;
  for (const auto& [axis, classes, reversed_cases] : laterality) {
    if (!reversed_cases.empty() && !is_of_heart(classes)) {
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
  const bool may_mirror = run.config.get<Augmentation>().mirror > 0;
  if (!was_chosen || !may_mirror) return;
  std::string mirrored;
  for (int axis = 0; axis < 3; ++axis) {
    if (mirrors_scan_axis(plan, axis)) mirrored += axis_name(axis);
  }
  if (!mirrored.empty()) {
    log::info("training mirrors along {}", fmt::join(mirrored, " and "));
  } else {
    log::info("training does not mirror, since no axis is known to be symmetric; augment.mirror_axes overrides that");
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

bool check_sides(std::vector<CheckedCase>& cases, const std::vector<ClassOccurrences>& classes, AxisOrder order) {
  bool has_sides = std::ranges::any_of(classes, has_side_of_body, &ClassOccurrences::name);
  for (const auto& [axis, pair, reversed_cases] : find_laterality(classes, order == AxisOrder::ras)) {
    if (pair.size() != 2) continue;
    has_sides = has_sides || ((axis == 0 || order == AxisOrder::file) && !is_of_heart(pair));
    if (!are_mirror_names(pair[0], pair[1])) continue;
    const std::set reversed(reversed_cases.begin(), reversed_cases.end());
    for (CheckedCase& checked : cases) {
      if (checked.fault || !reversed.contains(checked.files.name)) continue;
      const std::string cause = fmt::format(
          "{}: its {} and {} lie the other way round than in other cases, so their sides are swapped. Fix the mask, or "
          "the "
          "orientation in the headers. If these are no sides of the body, rename them under data.datasets[{}].labels.",
          checked.files.label, pair[0], pair[1], checked.files.dataset);
      checked.fault = BadCase(checked.files.name, "checking", cause).what();
    }
  }
  return has_sides;
}

void review_classes(const CheckedRun& run) {
  const std::vector<ClassOccurrences> classes = training_occurrences(run);
  if (std::ranges::all_of(classes, [](const ClassOccurrences& each) { return each.by_case.empty(); })) {
    throw Error(ExitCode::bad_data, "the masks of all training cases are empty, such as {}. Check how they were saved.",
                run.cases.front().files.label);
  }
  const auto anywhere = all_occurrences(run.cases, run.manifest, segmentation_plan(run.manifest.plan).labeling);
  for (std::size_t i = 0; i < classes.size(); ++i) {
    const bool is_in_some = !anywhere[i].by_case.empty();
    // The fold that validates a rare class's only case scores it honestly, and the other folds learn it.
    if (!classes[i].by_case.empty() || (is_in_some && run.config.data.is_one_of_folds)) continue;
    throw Error(ExitCode::bad_data,
                "no training case has the class {}, so the model would never find it. Add cases that have it{}, or map "
                "it to background under data.datasets[].labels.",
                classes[i].name, is_in_some ? ", choose another data.fold" : "");
  }
  review_mirroring(run);
}

}  // namespace trainer
