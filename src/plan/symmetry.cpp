#include "plan/symmetry.h"

#include <algorithm>
#include <map>

#include "image/thumbnail.h"

namespace trainer {
namespace {

constexpr std::size_t fewest_cases = 5;
constexpr double largest_fall = 0.15;    // in the correlation between thumbnails
constexpr double least_offset = 0.05;    // of a label from the middle, as a fraction of the subject's extent
constexpr double most_on_a_side = 0.85;  // as a fraction of the cases that have the label

// How much less two different cases correlate, on average, if one of them is mirrored.
double fall_in_correlation(const std::vector<const CheckedCase*>& cases, int axis) {
  Orientation mirror;
  mirror.flipped[axis] = true;
  std::vector<double> earlier(cases.front()->fingerprint.thumbnail.size());  // the sum of those cases' thumbnails
  double fall = 0;
  for (const CheckedCase* each : cases) {
    const std::vector<float>& thumbnail = each->fingerprint.thumbnail;
    const std::vector<float> mirrored = reorient_thumbnail(thumbnail, mirror);
    for (std::size_t i = 0; i < earlier.size(); ++i) {
      fall += earlier[i] * (thumbnail[i] - mirrored[i]);
      earlier[i] += thumbnail[i];
    }
  }
  const std::size_t pairs = cases.size() * (cases.size() - 1) / 2;
  return fall / static_cast<double>(pairs * earlier.size());
}

// As the liver does, in scans whose outline is symmetric.
bool has_label_on_one_side(const std::vector<const CheckedCase*>& cases, int axis) {
  std::map<std::pair<int, int>, std::vector<double>> offsets;  // a value's meaning depends on the dataset
  for (const CheckedCase* each : cases) {
    const Fingerprint& fingerprint = each->fingerprint;
    const Box box = fingerprint.subject();
    const double middle = static_cast<double>(box.begin[axis] + box.end[axis] - 1) / 2;
    for (const auto& [value, geometry] : fingerprint.geometry) {
      if (value == 0) continue;
      const double place = geometry.centroid[axis] / fingerprint.spacing[axis];
      offsets[{each->files.dataset, value}].push_back((place - middle) / static_cast<double>(box.shape()[axis]));
    }
  }
  return std::ranges::any_of(offsets, [](const auto& label) {
    const auto& all = label.second;
    const auto before = std::ranges::count_if(all, [](double offset) { return offset < -least_offset; });
    const auto after = std::ranges::count_if(all, [](double offset) { return offset > least_offset; });
    return all.size() >= fewest_cases &&
           static_cast<double>(std::max(before, after)) > most_on_a_side * static_cast<double>(all.size());
  });
}

}  // namespace

std::vector<int> symmetric_axes(const std::vector<CheckedCase>& cases) {
  std::vector<const CheckedCase*> usable;
  for (const CheckedCase& each : cases) {
    const bool is_blank = std::ranges::all_of(each.fingerprint.thumbnail, [](float mean) { return mean == 0; });
    if (each.informs_plan() && !is_blank) usable.push_back(&each);
  }
  std::vector<int> axes;
  for (int axis = 0; axis < 3 && usable.size() >= fewest_cases; ++axis) {
    if (fall_in_correlation(usable, axis) < largest_fall && !has_label_on_one_side(usable, axis)) axes.push_back(axis);
  }
  return axes;
}

}  // namespace trainer
