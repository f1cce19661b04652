#include "report/scores.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "base/statistics.h"

namespace trainer {
namespace {

// As scikit-learn's average_precision_score, with the counts as the samples' weights.
double weighted_precision(const std::vector<Scores::Entry>& entries, std::span<const int> counts) {
  double sum = 0;
  double positives = 0;
  double seen = 0;
  for (auto entry = entries.begin(); entry != entries.end();) {
    const double before = positives;
    for (const double value = entry->value; entry != entries.end() && entry->value == value; ++entry) {
      seen += counts[entry->case_index];
      positives += entry->is_positive ? counts[entry->case_index] : 0;
    }
    if (positives > before) sum += (positives - before) * positives / seen;
  }
  return sum / positives;
}

void read_dice(const Json& summary, const std::map<std::string, Json>& cases, Scores& scores) {
  for (const auto& [key, averages] : summary.at("classes").items()) {
    Scores::Class& own = scores.classes.emplace_back(key, averages.value("name", ""), std::vector<Scores::Entry>());
    for (std::size_t index = 0; const auto& [name, result] : cases) {
      if (const Json& classes = result.at("classes"); classes.contains(key))
        own.entries.push_back({index, classes[key].at("dice")});
      ++index;
    }
  }
}

void read_classes(const Json& results, const std::map<std::string, Json>& cases, Scores& scores) {
  for (const std::string name : results.at("class_names"))
    scores.classes.emplace_back(name, name, std::vector<Scores::Entry>());
  for (std::size_t index = 0; const auto& [name, result] : cases) {
    if (scores.metric == "top1")
      scores.classes.at(result.at("class")).entries.push_back({index, result.at("correct") == true ? 1.0 : 0.0});
    for (std::size_t c = 0; scores.metric == "map" && c < scores.classes.size(); ++c) {
      if (const Json& target = result.at("targets").at(c); target >= 0)
        scores.classes[c].entries.push_back({index, result.at("logits").at(c), target == 1});
    }
    ++index;
  }
}

}  // namespace

std::vector<double> Scores::evaluate(std::span<const int> counts) const {
  std::vector<double> values(1);
  double total = 0;
  double weight = 0;
  for (const Class& each : classes) {
    double sum = 0;
    double count = 0;
    for (const Entry& entry : each.entries) {
      sum += entry.value * counts[entry.case_index];
      count += counts[entry.case_index];
    }
    const double value = values.emplace_back(metric == "map" ? weighted_precision(each.entries, counts) : sum / count);
    if (std::isnan(value)) continue;
    // Accuracy is a mean over the cases, and the others are means over the classes.
    total += metric == "top1" ? sum : value;
    weight += metric == "top1" ? count : 1;
  }
  values[0] = total / weight;
  return values;
}

Scores read_scores(const Json& results, const fs::path& source) {
  try {
    Scores scores;
    scores.metric = results.value("metric", "mean_dice");
    scores.class_metric =
        std::map<std::string, std::string>{{"mean_dice", "dice"}, {"top1", "recall"}, {"map", "ap"}}.at(scores.metric);
    const auto cases = results.at("cases").get<std::map<std::string, Json>>();
    for (const auto& [name, result] : cases) scores.cases.push_back(name);
    scores.metric == "mean_dice" ? read_dice(results, cases, scores) : read_classes(results, cases, scores);
    for (Scores::Class& each : scores.classes)
      std::ranges::stable_sort(each.entries, std::greater(), &Scores::Entry::value);
    return scores;
  } catch (const std::exception& error) {
    throw BadFile(source,
                  "does not hold results for each case: {}. Name a finished run or cross-validation, or the output of "
                  "evaluate --json.",
                  error.what());
  }
}

std::size_t cost_of(const Scores& scores) {
  std::size_t cost = 0;
  for (const Scores::Class& each : scores.classes) cost += each.entries.size();
  return cost;
}

Json number_or_null(double value) { return std::isnan(value) ? Json() : Json(value); }

std::string format_score(const Json& value) {
  return value.is_number() ? fmt::format("{:.4f}", value.get<double>()) : "none";
}

std::string name_unscored_classes(const Json& classes, const std::string& metric) {
  constexpr std::size_t most_named = 10;
  std::vector<std::string> names;
  for (const auto& [key, entry] : classes.items()) {
    if (entry.value(metric, Json()).is_null()) names.push_back(entry.value("name", key));
  }
  if (names.empty()) return "";
  if (const std::size_t count = names.size(); count > most_named) {
    names.resize(most_named);
    names.push_back(fmt::format("{} more", count - most_named));
  }
  return fmt::format("  without {}, which no case has", fmt::join(names, ", "));
}

std::string describe_postprocessing(const Json& steps) {
  std::vector<std::string> parts;
  for (const Json& step : steps) {
    const std::string name = step.at("class");
    parts.push_back(step.contains("least_volume") ? "removes specks of " + name
                                                  : "keeps the largest component of " + name);
  }
  return fmt::format("Postprocessing {}.", fmt::join(parts, ", "));
}

std::string format_interval(const Json& interval) {
  return interval.is_null() ? "none"
                            : fmt::format("{} to {}", format_score(interval.at(0)), format_score(interval.at(1)));
}

std::vector<Json> bootstrap_intervals(
    const std::vector<std::string>& groups, std::size_t cost,
    const std::function<std::vector<double>(std::span<const int> counts)>& statistic) {
  std::vector<std::vector<std::size_t>> members;
  std::map<std::string, std::size_t> places;
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const std::size_t place =
        groups[index].empty() ? members.size() : places.try_emplace(groups[index], members.size()).first->second;
    members.resize(std::max(members.size(), place + 1));
    members[place].push_back(index);
  }
  std::vector<int> counts(groups.size(), 1);
  std::vector<std::vector<double>> samples(statistic(counts).size());
  Random random(Key(0).with("bootstrap"));
  // One group says nothing about the variation between groups.
  for (int round = 0; round < (cost > 50'000 ? 2000 : 10'000) && members.size() > 1; ++round) {
    std::ranges::fill(counts, 0);
    for (std::size_t draw = 0; draw < members.size(); ++draw) {
      for (const std::size_t index : members[random.below(std::ssize(members))]) ++counts[index];
    }
    for (auto sample = samples.begin(); const double value : statistic(counts)) {
      if (!std::isnan(value)) sample->push_back(value);
      ++sample;
    }
  }
  std::vector<Json> intervals;
  intervals.reserve(samples.size());
  for (const std::vector<double>& values : samples) {
    intervals.push_back(values.empty() ? Json() : Json::array({percentile(values, 0.025), percentile(values, 0.975)}));
  }
  return intervals;
}

}  // namespace trainer
