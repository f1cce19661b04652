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

// The stored results of one case, as entries of its classes.

void read_dice(const Json& result, std::size_t index, Scores& scores) {
  for (Scores::Class& each : scores.classes) {
    each.lesions.add(result, each.key);
    if (!result.at("classes").contains(each.key)) continue;
    const Json& own = result.at("classes").at(each.key);
    each.entries.push_back({.case_index = index,
                            .value = own.at("dice"),
                            .cells = {own.at("dice"), own.value("surface_dice", Json()), own.value("hd95", Json())}});
  }
}

void read_verdict(const Json& result, std::size_t index, Scores& scores) {
  const std::size_t predicted = result.at("predicted");
  scores.classes.at(result.at("class"))
      .entries.push_back({.case_index = index,
                          .value = result.at("correct") == true ? 1.0 : 0.0,
                          .predicted = predicted,
                          .cells = {Json(scores.classes.at(predicted).name), result.at("correct")}});
}

void read_logits(const Json& result, std::size_t index, Scores& scores) {
  for (std::size_t c = 0; c < scores.classes.size(); ++c) {
    const Json& logit = result.at("logits").at(c);
    if (const Json& target = result.at("targets").at(c); target >= 0)
      scores.classes[c].entries.push_back(
          {.case_index = index, .value = logit, .is_positive = target == 1, .cells = {Json(target == 1), logit}});
  }
}

struct MetricRow {
  Metric metric;
  void (*read_case)(const Json& result, std::size_t index, Scores& scores);
};

// Stored results that name no metric have the first.
std::vector<MetricRow> metric_table() {
  using enum Reducer;
  return {{{.name = "mean_dice",
            .title = "mean Dice",
            .reducer = mean_over_classes,
            .of_class = "dice",
            .class_columns = {"surface_dice", "hd95"},
            .case_columns = {"dice", "surface_dice", "hd95"}},
           read_dice},
          {{.name = "top1",
            .title = "top-1 accuracy",
            .reducer = mean_over_cases,
            .of_class = "recall",
            .case_columns = {"predicted", "correct"}},
           read_verdict},
          {{.name = "map",
            .title = "mAP",
            .reducer = average_precision,
            .of_class = "ap",
            .case_columns = {"present", "logit"}},
           read_logits}};
}

MetricRow row_named(const std::string& name) {
  for (const MetricRow& row : metric_table()) {
    if (row.metric.name == name) return row;
  }
  throw std::out_of_range("there is no metric " + name);
}

}  // namespace

std::vector<Metric> metrics() {
  std::vector<Metric> all;
  std::ranges::transform(metric_table(), std::back_inserter(all), &MetricRow::metric);
  return all;
}

Metric metric_named(const std::string& name) { return row_named(name).metric; }

std::optional<double> Scores::value() const {
  const double whole = evaluate()[0];
  return std::isnan(whole) ? std::nullopt : std::optional(whole);
}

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
    const double value = values.emplace_back(
        metric.reducer == Reducer::average_precision ? weighted_precision(each.entries, counts) : sum / count);
    if (std::isnan(value)) continue;
    total += metric.reducer == Reducer::mean_over_cases ? sum : value;
    weight += metric.reducer == Reducer::mean_over_cases ? count : 1;
  }
  values[0] = total / weight;
  return values;
}

Scores read_scores(const Json& results, const fs::path& source) {
  try {
    const auto [metric, read_case] = row_named(results.value("metric", metrics()[0].name));
    Scores scores{.metric = metric, .cases = {}, .classes = {}};
    if (results.contains("class_names")) {
      for (const std::string name : results["class_names"])
        scores.classes.push_back({.key = name, .name = name, .entries = {}});
    } else {
      for (const auto& [key, averages] : results.at("classes").items())
        scores.classes.push_back({.key = key, .name = averages.value("name", ""), .entries = {}});
    }
    for (const auto& [name, result] : results.at("cases").get<std::map<std::string, Json>>()) {
      read_case(result, scores.cases.size(), scores);
      scores.cases.push_back(name);
    }
    for (Scores::Class& each : scores.classes) {
      if (metric.reducer == Reducer::average_precision)
        std::ranges::stable_sort(each.entries, std::greater(), &Scores::Entry::value);
    }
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

std::string describe_postprocessing(const Json& summary) {
  std::vector<std::string> parts;
  for (const Json& step : summary.at("postprocessing")) {
    const std::string name = step.at("class");
    const double probability = step.value("least_probability", 0.0);
    parts.push_back(
        probability > 0
            ? fmt::format("removes specks of {} and its components with a mean probability under {}", name, probability)
        : step.contains("least_volume") ? "removes specks of " + name
                                        : "keeps the largest component of " + name);
  }
  return fmt::format("Postprocessing {}. {} Without it, the mean Dice is {}.", fmt::join(parts, ", "),
                     summary.value("postprocessing_chosen", "") == "out of fold"
                         ? "Each fold is scored with the choice that the other folds give."
                         : "It was chosen on these same cases, which flatters their metrics.",
                     format_score(summary.at("mean_dice_without_postprocessing")));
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
