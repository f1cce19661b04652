#include "report/comparison.h"

#include <algorithm>

#include "base/log.h"
#include "report/results.h"
#include "system/text.h"

namespace trainer {
namespace {

using CaseIndex = std::map<std::string, std::size_t>;

// A run calls a case DATASET/ID, and an evaluation just ID.
CaseIndex index_cases(const Scores& scores, bool by_id) {
  CaseIndex index;
  for (std::size_t i = 0; i < scores.cases.size(); ++i) {
    const std::string& name = scores.cases[i];
    index.emplace(by_id ? name.substr(name.find('/') + 1) : name, i);
  }
  return index.size() == scores.cases.size() ? index : index_cases(scores, /*by_id=*/false);
}

std::string describe_extra(const CaseIndex& own, const CaseIndex& other, const fs::path& path) {
  std::vector<std::string> extra;
  for (const auto& [name, index] : own) {
    if (!other.contains(name)) extra.push_back(name);
  }
  return extra.empty() ? "" : fmt::format(" Only {} has {} of them, such as {}.", path, extra.size(), extra[0]);
}

// For each case of A, its place in B.
std::vector<std::size_t> pair_cases(const Results& a, const Results& b, const fs::path& path_a,
                                    const fs::path& path_b) {
  const bool by_id = a.scores.cases != b.scores.cases;
  const CaseIndex in_a = index_cases(a.scores, by_id);
  const CaseIndex in_b = index_cases(b.scores, by_id);
  if (const std::string extra = describe_extra(in_a, in_b, path_a) + describe_extra(in_b, in_a, path_b);
      !extra.empty()) {
    throw Error(
        ExitCode::bad_data,
        "{} and {} were scored on different cases, so they cannot be paired.{} Use the same data.fold and data.split, "
        "or score both on one test set with trainer validate.",
        path_a, path_b, extra);
  }
  std::vector<std::size_t> places(in_a.size());
  for (const auto& [name, index] : in_a) {
    const auto ours = a.checksums.find(a.scores.cases[index]);
    const auto theirs = b.checksums.find(b.scores.cases[places[index] = in_b.at(name)]);
    if (ours == a.checksums.end() || theirs == b.checksums.end() || ours->second == theirs->second) continue;
    throw Error(ExitCode::bad_data,
                "{} and {} were scored on different cases: {} has other contents in each. Score both on one test set "
                "with trainer validate.",
                path_a, path_b, name);
  }
  return places;
}

// For each class of A, its place in B. Names count if both sides have them, and otherwise label values.
std::vector<std::size_t> pair_classes(const Scores& a, const Scores& b, const fs::path& path_a,
                                      const fs::path& path_b) {
  const auto is_nameless = [](const Scores::Class& each) { return each.name.empty(); };
  const bool by_key = std::ranges::any_of(a.classes, is_nameless) || std::ranges::any_of(b.classes, is_nameless);
  const auto label = by_key ? &Scores::Class::key : &Scores::Class::name;
  std::vector<std::size_t> places;
  for (const Scores::Class& each : a.classes) {
    const auto found = std::ranges::find(b.classes, each.*label, label);
    if (found != b.classes.end()) places.push_back(static_cast<std::size_t>(found - b.classes.begin()));
  }
  if (a.metric.name == b.metric.name && places.size() == a.classes.size() && places.size() == b.classes.size())
    return places;
  throw Error(ExitCode::bad_data,
              "{} and {} have different classes or metrics, so their means cannot be compared. For an evaluation, use "
              "evaluate --run.",
              path_a, path_b);
}

std::string group_of(const Results& results, std::size_t index) {
  const auto found = results.groups.find(results.scores.cases[index]);
  return found == results.groups.end() ? "" : found->second;
}

}  // namespace

Json compare_results(const fs::path& path_a, const fs::path& path_b) {
  const Results a = read_results(path_a);
  const Results b = read_results(path_b);
  const std::vector<std::size_t> cases = pair_cases(a, b, path_a, path_b);
  const std::vector<std::size_t> classes = pair_classes(a.scores, b.scores, path_a, path_b);
  if (a.is_held_out != b.is_held_out) {
    throw Error(ExitCode::bad_data,
                "{}: was scored on its own training cases, and the other was not. Score both on one test set with "
                "trainer validate.",
                a.is_held_out ? path_b : path_a);
  }
  std::vector<std::size_t> with_lesions;  // classes of A
  for (std::size_t c = 0; c < classes.size(); ++c) {
    if (a.scores.classes[c].lesions.apply() && b.scores.classes[classes[c]].lesions.apply()) with_lesions.push_back(c);
  }
  // The whole metric, each class's, and then the lesion metrics of those classes.
  const auto of_a = [&](std::span<const int> counts) {
    std::vector<double> values = a.scores.evaluate(counts);
    for (const std::size_t c : with_lesions)
      std::ranges::copy(a.scores.classes[c].lesions.evaluate(counts), std::back_inserter(values));
    return values;
  };
  const auto of_b = [&](std::span<const int> counts) {
    std::vector<int> own_counts(counts.size());
    for (std::size_t i = 0; i < cases.size(); ++i) own_counts[cases[i]] = counts[i];
    const std::vector<double> own = b.scores.evaluate(own_counts);
    std::vector values{own[0]};
    for (const std::size_t place : classes) values.push_back(own[place + 1]);
    for (const std::size_t c : with_lesions)
      std::ranges::copy(b.scores.classes[classes[c]].lesions.evaluate(own_counts), std::back_inserter(values));
    return values;
  };
  const auto differences = [&](std::span<const int> counts) {
    std::vector<double> values = of_b(counts);
    std::ranges::transform(values, of_a(counts), values.begin(), std::minus());
    return values;
  };
  std::array<std::vector<std::string>, 2> groups;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    groups[0].push_back(group_of(a, i));
    groups[1].push_back(group_of(b, cases[i]));
  }
  const bool a_has_groups = std::ranges::count(groups[0], "") < std::ssize(cases);
  const std::vector<Json> intervals = bootstrap_intervals(
      groups[a_has_groups ? 0 : 1], cost_of(a.scores) + (with_lesions.size() * cases.size() * lesion_metrics.size()),
      differences);

  const std::vector<double> first = of_a(std::vector(cases.size(), 1));
  const std::vector<double> second = of_b(std::vector(cases.size(), 1));
  const auto row = [&](std::size_t i) {
    return Json{{"a", number_or_null(first[i])},
                {"b", number_or_null(second[i])},
                {"difference", number_or_null(second[i] - first[i])},
                {"interval", intervals[i]}};
  };
  Json comparison{{"metric", a.scores.metric.name}, {"cases", cases.size()}, {"held_out", a.is_held_out}};
  comparison.update(row(0));
  for (std::size_t c = 0, next = classes.size() + 1; c < classes.size(); ++c) {
    const std::string name = std::max(a.scores.classes[c].name, b.scores.classes[classes[c]].name);
    Json& entry = comparison["classes"][name.empty() ? a.scores.classes[c].key : name] = row(c + 1);
    if (std::ranges::count(with_lesions, c) == 0) continue;
    for (const LesionMetric& metric : lesion_metrics) entry["lesions"][metric.name] = row(next++);
  }
  Json& changed = comparison["config"] = Json::object();
  for (const auto& [key, value] : a.config.items()) {
    if (b.config.contains(key) && b.config[key] != value) changed[key] = Json::array({value, b.config[key]});
  }
  return comparison;
}

std::string format_comparison(const Json& comparison) {
  constexpr std::string_view columns = "{:<28} {:>7} {:>7} {:>8} {:>19}\n";
  const auto row = [&](const std::string& name, const Json& values) {
    return fmt::format(columns, name, format_score(values.at("a")), format_score(values.at("b")),
                       format_score(values.at("difference")), format_interval(values.at("interval")));
  };
  std::string text = fmt::format(columns, fmt::format("{} paired cases", to_line(comparison.at("cases"))), "A", "B",
                                 "B - A", "95% interval");
  const Json classes = comparison.value("classes", Json::object());
  for (const auto& [name, values] : classes.items()) {
    text += row(name, values);
    if (!values.contains("lesions")) continue;
    for (const auto& [key, title] : lesion_metrics)
      text += row(fmt::format("  {}", title), values.at("lesions").at(key));
  }
  text += row(comparison.at("metric"), comparison);
  if (comparison.at("held_out") == false)
    text += "Both were scored on their own training cases, so both are too good.\n";
  if (!comparison.at("config").empty()) text += "\nThe configs differ in:\n";
  for (const auto& [key, values] : comparison.at("config").items())
    text += fmt::format("  {}: {} in A, {} in B\n", key, to_line(values[0]), to_line(values[1]));
  return text;
}

}  // namespace trainer
