#include "plan/laterality.h"

#include <algorithm>
#include <optional>
#include <regex>

#include "base/statistics.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr std::size_t fewest_shared_cases = 3;
constexpr double largest_volume_ratio = 1.5;
constexpr double least_dominance = 3;  // of the pair's distance along its axis over that along any other
constexpr double most_reversed = 0.2;  // as a fraction of the cases

std::optional<Laterality> as_pair(const ClassOccurrences& first, const ClassOccurrences& second) {
  std::vector<std::string> cases;
  std::vector<double> ratios;
  std::array<std::vector<double>, 3> offsets;
  for (const auto& [name, one] : first.by_case) {
    const auto other = second.by_case.find(name);
    if (other == second.by_case.end()) continue;
    cases.push_back(name);
    ratios.push_back(one.volume / other->second.volume);
    for (int axis = 0; axis < 3; ++axis) offsets[axis].push_back(one.centroid[axis] - other->second.centroid[axis]);
  }
  if (cases.size() < fewest_shared_cases) return std::nullopt;
  if (const double ratio = percentile(ratios, 0.5); std::max(ratio, 1 / ratio) > largest_volume_ratio) {
    return std::nullopt;
  }

  Real3 distances{};
  std::ranges::transform(offsets, distances.begin(), [](std::vector<double> along_axis) {
    for (double& offset : along_axis) offset = std::abs(offset);
    return percentile(along_axis, 0.5);
  });
  const auto axis = static_cast<int>(std::ranges::max_element(distances) - distances.begin());
  if (distances[axis] <= least_dominance * std::max(distances[(axis + 1) % 3], distances[(axis + 2) % 3])) {
    return std::nullopt;
  }

  Laterality pair{.axis = axis, .classes = {first.name, second.name}};
  const double usual = percentile(offsets[axis], 0.5);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    if (offsets[axis][i] * usual <= 0) pair.reversed_cases.push_back(cases[i]);
  }
  const double reversed = static_cast<double>(pair.reversed_cases.size()) / static_cast<double>(cases.size());
  return reversed <= most_reversed ? std::optional(pair) : std::nullopt;
}

}  // namespace

std::optional<Side> side_named_in(const std::string& name) {
  static const std::regex camel_case("([a-z])([A-Z])");
  // A digit may not touch the word, since L1 is a vertebra.
  static const std::regex side("(^|[^a-z0-9])(left|right|lt|rt|l|r)($|[^a-z0-9])");
  const std::string words = lower_case(std::regex_replace(name, camel_case, "$1 $2"));
  std::smatch match;
  if (!std::regex_search(words, match, side)) return std::nullopt;
  return match.str(2).starts_with('l') ? Side::left : Side::right;
}

std::vector<Laterality> find_laterality(const std::vector<ClassOccurrences>& classes) {
  std::vector<Laterality> found;
  for (auto first = classes.begin(); first != classes.end(); ++first) {
    for (auto second = first + 1; second != classes.end(); ++second) {
      if (auto pair = as_pair(*first, *second)) found.push_back(std::move(*pair));
    }
  }
  for (const ClassOccurrences& each : classes) {
    const auto side = side_named_in(each.name);
    // A left and right pair shows which axis is across the body, even if the headers call another one x.
    const auto shows_its_axis = [&](const Laterality& pair) {
      const auto is_opposite = [&](const std::string& name) { return side_named_in(name).value_or(*side) != side; };
      return std::ranges::count(pair.classes, each.name) > 0 &&
             (pair.axis == 0 || std::ranges::any_of(pair.classes, is_opposite));
    };
    if (side && std::ranges::none_of(found, shows_its_axis)) found.push_back({.axis = 0, .classes = {each.name}});
  }
  return found;
}

}  // namespace trainer
