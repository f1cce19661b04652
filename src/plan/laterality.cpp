#include "plan/laterality.h"

#include <algorithm>
#include <optional>
#include <regex>

#include "base/spelling.h"
#include "base/statistics.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr std::size_t fewest_shared_cases = 3;
// Across the body, organs come in pairs that differ a good deal. Along the other axes, only near twins count.
constexpr Real3 largest_volume_ratio{3, 1.5, 1.5};
constexpr Real3 least_dominance{1.25, 3, 3};  // of the pair's distance along its axis over that along any other
constexpr double most_reversed = 0.2;         // as a fraction of the cases

std::optional<Laterality> as_pair(const ClassOccurrences& first, const ClassOccurrences& second, bool is_ras) {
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
  Real3 distances{};
  std::ranges::transform(offsets, distances.begin(), [](std::vector<double> along_axis) {
    for (double& offset : along_axis) offset = std::abs(offset);
    return percentile(along_axis, 0.5);
  });
  const auto axis = static_cast<int>(std::ranges::max_element(distances) - distances.begin());
  const bool is_named = are_mirror_names(first.name, second.name);
  const auto dominates = [&](const Real3& apart, double factor) {
    return std::abs(apart[axis]) > factor * std::max(std::abs(apart[(axis + 1) % 3]), std::abs(apart[(axis + 2) % 3]));
  };
  const double ratio = percentile(ratios, 0.5);
  const bool are_alike = is_named || std::max(ratio, 1 / ratio) <= largest_volume_ratio[axis];
  if (!are_alike || !dominates(distances, least_dominance[is_named ? 0 : axis])) return std::nullopt;

  // Most cases give the usual order. If named sides are split, anatomy does, since the x of RAS runs to the right.
  const double ahead =
      static_cast<double>(std::ranges::count_if(offsets[axis], [](double offset) { return offset > 0; })) /
      static_cast<double>(cases.size());
  const bool goes_by_anatomy = is_named && is_ras && axis == 0 && std::min(ahead, 1 - ahead) > most_reversed;
  const bool is_ahead = goes_by_anatomy ? side_named_in(first.name) == Side::right : ahead > 0.5;
  Laterality pair{.axis = axis, .classes = {first.name, second.name}};
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const bool is_clear = !is_named || dominates({offsets[0][i], offsets[1][i], offsets[2][i]}, 1);
    if (is_clear && (offsets[axis][i] > 0) != is_ahead) pair.reversed_cases.push_back(cases[i]);
  }
  const double reversed = static_cast<double>(pair.reversed_cases.size()) / static_cast<double>(cases.size());
  return is_named || reversed <= most_reversed ? std::optional(pair) : std::nullopt;
}

// A digit may not touch the word, since L1 is a vertebra.
const std::regex& side_word() {
  static const std::regex side("(^|[^a-z0-9])(left|right|lt|rt|l|r)($|[^a-z0-9])");
  return side;
}

std::string in_words(const std::string& name) {
  static const std::regex camel_case("([a-z])([A-Z])");
  return lower_case(std::regex_replace(name, camel_case, "$1 $2"));
}

}  // namespace

std::optional<Side> side_named_in(const std::string& name) {
  const std::string words = in_words(name);
  std::smatch match;
  if (!std::regex_search(words, match, side_word())) return std::nullopt;
  return match.str(2).starts_with('l') ? Side::left : Side::right;
}

bool has_side_of_body(const std::string& name) {
  static const std::regex of_heart("ventric|atri(um|al|a)|myocard|endocard|epicard|heart|cardiac|coronary|blood.?pool");
  const std::string words = in_words(name);
  const bool is_of_brain = words.find("lateral") != std::string::npos;
  return side_named_in(name) && (is_of_brain || !std::regex_search(words, of_heart));
}

bool are_mirror_names(const std::string& first, const std::string& second) {
  const auto stem = [](const std::string& name) {
    return name_key(std::regex_replace(in_words(name), side_word(), " "));
  };
  return has_side_of_body(first) && has_side_of_body(second) && side_named_in(first) != side_named_in(second) &&
         stem(first) == stem(second);
}

std::vector<Laterality> find_laterality(const std::vector<ClassOccurrences>& classes, bool is_ras) {
  std::vector<Laterality> found;
  for (auto first = classes.begin(); first != classes.end(); ++first) {
    for (auto second = first + 1; second != classes.end(); ++second) {
      if (auto pair = as_pair(*first, *second, is_ras)) found.push_back(std::move(*pair));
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
  // Named pairs come first, since they are the plainest reason to give.
  std::ranges::stable_partition(found, [](const Laterality& each) {
    return each.classes.size() == 2 && are_mirror_names(each.classes[0], each.classes[1]);
  });
  return found;
}

}  // namespace trainer
