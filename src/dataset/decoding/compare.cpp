#include "dataset/decoding/compare.h"

#include <ranges>

#include "base/spelling.h"
#include "dataset/decoding/mask_classes.h"
#include "dataset/decoding/mask_pair.h"
#include "image/mask_metrics.h"
#include "system/text.h"

namespace trainer {
namespace {

using MaskPair = std::array<LabelScan, 2>;  // the truth, and the prediction

MaskPair read_both(const CompareJob& job, const LabelNames& true_names, const LabelNames& predicted_names,
                   MaskComparison& result) {
  MaskPair masks = read_mask_pair({MaskToRead{.path = job.truth, .names = true_names},
                                   MaskToRead{.path = job.prediction, .names = predicted_names}},
                                  {.images = job.images, .series = job.series, .converts_units = false});
  for (const LabelScan& mask : masks) std::ranges::copy(mask.warnings, std::back_inserter(result.warnings));
  return masks;
}

Json measure(const CompareJob& job, const MaskPair& masks, const std::array<std::map<int, int>, 2>& codes,
             const Labeling& labeling, const std::vector<bool>& annotated) {
  return compute_mask_metrics(to_classes(masks[0].labels, codes[0], job.truth),
                              to_classes(masks[1].labels, codes[1], job.prediction), masks[0].grid, labeling, annotated,
                              ShapeOptions{.tolerance = job.tolerance});
}

// Reads the dataset's names and the targets' own, as `predict` writes them, straight to classes.
LabelCoding coding_of_names(const CompareJob& job) {
  LabelCoding coding{.classes = {{ignored_class, ignored_class}}, .names = {}, .overlaps = job.coding.overlaps};
  for (const auto& [name, value] : job.coding.names) {
    if (job.coding.classes.contains(value)) coding.names[name] = job.coding.classes.at(value);
  }
  for (int index = 0; index < std::ssize(job.labeling.values); ++index) {
    coding.classes[index] = index;
    std::set<int> holders;
    for (const Target& target : job.labeling.targets) {
      if (std::ranges::count(target.classes, index) > 0) holders.insert(target.painted);
    }
    if (holders.size() > 1)
      coding.overlaps.push_back({.name = "", .painted = index, .classes = {holders.begin(), holders.end()}});
  }
  for (const Target& target : job.labeling.targets) coding.names.emplace(lower_case(target.name), target.painted);
  for (const auto& [name, index] : LabelNames(coding.names)) coding.names.emplace(name_key(name), index);
  return coding;
}

// A grey prediction has the run's values, also where the dataset has colours.
LabelNames names_for_prediction(LabelNames names, const fs::path& path) {
  const auto is_colour = [](const auto& entry) { return entry.first.starts_with('#'); };
  if (std::ranges::any_of(names, is_colour) && (!image_2d_id(path) || read_scan(path).image.channels != 3))
    std::erase_if(names, is_colour);
  return names;
}

MaskComparison compare_as_run(const CompareJob& job) {
  MaskComparison result;
  const LabelCoding named = coding_of_names(job);
  const MaskPair masks = read_both(job, named.names, names_for_prediction(named.names, job.prediction), result);
  const auto codes_of = [&](const LabelScan& mask, const LabelCoding& by_value, const fs::path& path) {
    const auto is_known = [&](const auto& segment) { return named.names.contains(lower_case(segment.second)); };
    if (mask.goes_by_name && mask.segments.empty() && !mask.skipped.empty() && &mask == masks.data() &&
        job.absent.empty())
      throw BadFile(path, "has none of the run's classes, but only {}.", join(mask.skipped, ", "));
    return classes_of_values(mask, mask.goes_by_name || std::ranges::any_of(mask.segments, is_known) ? named : by_value,
                             path);
  };
  LabelCoding written{.classes = {}, .names = {}, .overlaps = job.coding.overlaps};
  for (int index = 0; const int value : job.labeling.values) written.classes[value] = index++;
  const std::array codes{codes_of(masks[0], job.coding, job.truth), codes_of(masks[1], written, job.prediction)};
  std::vector<bool> annotated = job.annotated;
  for (int index = 0; index < std::ssize(annotated) && dicom_kind(job.truth) == DicomKind::structures; ++index) {
    const auto is_drawn = [&](const auto& segment) {
      return codes[0].at(segment.first) == job.labeling.targets[index].painted;
    };
    if (std::ranges::none_of(masks[0].segments, is_drawn) && std::ranges::count(job.absent, index) == 0)
      annotated[index] = false;
  }
  for (const std::string& name : masks[1].skipped) {
    if (!name.ends_with(')'))
      result.warnings.push_back(fmt::format("{}: its structure \"{}\" is no class of the run.", job.prediction, name));
  }
  result.classes = measure(job, masks, codes, job.labeling, annotated);
  result.not_annotated = keys_not_annotated(job.labeling, annotated);
  return result;
}

std::set<int> foreground_values(const LabelScan& mask) {
  std::set<int> values;
  for (const auto& [value, count] : count_values(mask.labels)) {
    const std::vector<int> members = mask.overlaps.contains(value) ? mask.overlaps.at(value) : std::vector{value};
    values.insert(members.begin(), members.end());
  }
  values.erase(0);
  return values;
}

// From each mask's own values to numbers that both share, which are the truth's.
using Numbers = std::array<std::map<int, int>, 2>;

Numbers match_names(const CompareJob& job, const MaskPair& masks, MaskComparison& result) {
  Numbers numbers;
  std::map<std::string, int> by_key;
  for (std::size_t side = 0; side < 2; ++side) {
    for (const auto& [value, name] : masks.at(side).segments) {
      const int unused = result.names.contains(value) ? result.names.rbegin()->first + 1 : value;
      numbers.at(side)[value] = by_key.emplace(name_key(name), unused).first->second;
      result.names.emplace(numbers.at(side)[value], name);
    }
  }
  const bool shares_any = by_key.size() < masks[0].segments.size() + masks[1].segments.size();
  result.goes_by_name = shares_any || masks[0].goes_by_name || masks[1].goes_by_name;
  if (result.goes_by_name && !shares_any && !masks[0].segments.empty() && !masks[1].segments.empty()) {
    throw BadFile(job.truth, "has none of the names of {}, such as \"{}\". Pass --run, whose labels map them.",
                  job.prediction, masks[1].segments.begin()->second);
  }
  return numbers;
}

// A structure's number means nothing, so only a single one can be matched with a single value.
Numbers match_values(const CompareJob& job, const MaskPair& masks, MaskComparison& result) {
  const std::array values{foreground_values(masks[0]), foreground_values(masks[1])};
  const bool are_single = values[0].size() <= 1 && values[1].size() <= 1;
  const bool has_structures = masks[0].goes_by_name || masks[1].goes_by_name;
  if (has_structures && !are_single) {
    throw BadFile(job.truth,
                  "one of it and {} has named structures, and the other label values. Pass --run, which knows both.",
                  job.prediction);
  }
  const bool differ_in_white =
      are_single && values[0] != values[1] &&
      std::ranges::all_of(values, [](const std::set<int>& own) { return own.contains(1) || own.contains(UINT8_MAX); });
  Numbers numbers;
  result.names.clear();
  for (std::size_t side = 0; side < 2; ++side) {
    for (const int value : values.at(side)) {
      const int number = numbers.at(side)[value] = has_structures || differ_in_white ? 1 : value;
      if (masks.at(side).segments.contains(value)) result.names.emplace(number, masks.at(side).segments.at(value));
    }
  }
  if (!has_structures) std::tie(result.true_values, result.predicted_values) = std::tie(values[0], values[1]);
  return numbers;
}

// Each set of numbers that some voxel has is a class, and each number a target.
MaskComparison compare_without_run(const CompareJob& job) {
  MaskComparison result;
  const MaskPair masks = read_both(job, {}, {}, result);
  const auto has_names = [](const LabelScan& mask) { return mask.goes_by_name || !mask.segments.empty(); };
  Numbers numbers = std::ranges::all_of(masks, has_names) ? match_names(job, masks, result) : Numbers();
  if (!result.goes_by_name) numbers = match_values(job, masks, result);
  std::map<std::set<int>, int> classes{{{}, 0}};
  std::map<int, Target> targets;
  std::array<std::map<int, int>, 2> codes;
  for (std::size_t side = 0; side < 2; ++side) {
    const LabelScan& mask = masks.at(side);
    for (const auto& [value, count] : count_values(mask.labels)) {
      std::set<int> together;
      for (const int member : mask.overlaps.contains(value) ? mask.overlaps.at(value) : std::vector{value}) {
        if (member != 0) together.insert(numbers.at(side).at(member));
      }
      const int index = codes.at(side)[value] =
          classes.emplace(together, static_cast<int>(classes.size())).first->second;
      if (classes.size() > most_classes)
        throw BadFile(job.truth, "it and {} have over {} label values. Are both masks?", job.prediction,
                      most_classes - 1);
      for (const int number : together) targets[number].classes.push_back(index);
    }
  }
  Labeling labeling;
  std::vector<bool> annotated;
  result.may_lack_structures = masks[0].goes_by_name && result.goes_by_name;
  for (const auto& [value, name] : masks[0].segments) result.true_names.insert(name_key(name));
  for (auto& [number, target] : targets) {
    target.painted = static_cast<int>(labeling.values.size());
    labeling.values.push_back(number);
    labeling.targets.push_back(target);
    annotated.push_back(!result.may_lack_structures || std::ranges::count(std::views::values(numbers[0]), number) > 0);
    if (!annotated.back())
      result.warnings.push_back(
          fmt::format("{}: lacks \"{}\", so that is not scored there.", job.truth, result.names.at(number)));
  }
  result.classes = measure(job, masks, codes, labeling, annotated);
  return result;
}

}  // namespace

MaskComparison compare_masks(const CompareJob& job) {
  return job.labeling.values.empty() ? compare_without_run(job) : compare_as_run(job);
}

}  // namespace trainer
