#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "report/lesion_scores.h"

// A model's results case by case, and bootstrap intervals over the cases.
namespace trainer {

// How the results of cases and classes become one number.
enum class Reducer {
  mean_over_classes,  // of each class's mean over its cases
  mean_over_cases,
  average_precision,  // of each class's logits, and then the mean over the classes
};

// The result of a validation that decides which model is the best.
struct Metric {
  bool beats(double value, double other) const { return higher_is_better ? value > other : value < other; }

  std::string name;   // its key in summaries, events and model files
  std::string title;  // for people
  Reducer reducer = Reducer::mean_over_classes;
  bool higher_is_better = true;
  std::string of_class = {};  // the name of one class's value
  // For tables: what else a class has in a summary, and the names of Scores::Entry's cells.
  std::vector<std::string> class_columns = {};
  std::vector<std::string> case_columns = {};
};

std::vector<Metric> metrics();
Metric metric_named(const std::string& name);

struct Scores {
  // One case's result for one class: its Dice, 1 or 0 for whether it was classified correctly, or its logit.
  struct Entry {
    std::size_t case_index = 0;
    double value = 0;
    bool is_positive = false;   // with a logit: whether the case has the class
    std::size_t predicted = 0;  // for a single label: the class that the model gave
    std::vector<Json> cells = {};
  };

  struct Class {
    std::string key;  // a mask's label value, or else the name
    std::string name;
    std::vector<Entry> entries;  // logits are in falling order
    LesionScores lesions = {};
  };

  // The metric and then each class's, as if each case came `counts` times. NaN where no case has a result.
  std::vector<double> evaluate(std::span<const int> counts) const;
  std::vector<double> evaluate() const { return evaluate(std::vector(cases.size(), 1)); }
  // None if no case has a result.
  std::optional<double> value() const;

  Metric metric;
  std::vector<std::string> cases;
  std::vector<Class> classes;
};

// From a summary of masks, or a classifier's RunFolder::case_results(). Throws BadFile, naming `source`.
Scores read_scores(const Json& results, const fs::path& source);

// The 95% percentile intervals of a statistic's values, as [low, high] or null, from resampling with replacement.
// `groups` has one name for each case, and a group is drawn whole; a case with an empty name is a group by itself.
// `cost` is about the number of values that the statistic reads. The same arguments always give the same result.
std::vector<Json> bootstrap_intervals(const std::vector<std::string>& groups, std::size_t cost,
                                      const std::function<std::vector<double>(std::span<const int> counts)>& statistic);

// The number of entries.
std::size_t cost_of(const Scores& scores);

Json number_or_null(double value);

// For people: "0.8123" and "0.8001 to 0.8240", or "none" for null.
std::string format_score(const Json& value);
// For the line of a mean: "  without liver, which no case has", if any of `classes` has no value for `metric`.
std::string name_unscored_classes(const Json& classes, const std::string& metric);
// What the postprocessing in a summary does, and on which cases it was chosen.
std::string describe_postprocessing(const Json& summary);
std::string format_interval(const Json& interval);

}  // namespace trainer
