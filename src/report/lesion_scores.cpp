#include "report/lesion_scores.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "report/scores.h"

namespace trainer {

void LesionScores::add(const Json& result, const std::string& key) {
  Sums& sums = cases_.emplace_back();
  const auto unknown = result.find("not_annotated");
  if (unknown != result.end() && std::ranges::count(*unknown, Json(key)) > 0) return;
  sums.scans = sums.healthy = 1;
  const auto entry = result.at("classes").find(key);
  if (entry != result.at("classes").end()) {
    const Json& own = *entry;
    is_complete_ = is_complete_ && own.contains("lesions");
    if (!is_complete_) return;
    sums.healthy = sums.marked = own.contains("spurious") ? 1 : 0;
    const Json& lesions = own.at("lesions");
    sums.dice = own.at("dice");
    sums.found = lesions.at("found");
    sums.missed = lesions.at("missed");
    sums.false_positives = lesions.at("false");
    sums.with_any_lesion = lesions.contains("dice") ? 1 : 0;
    sums.lesion_dice = lesions.value("dice", 0.0);
  }
  has_lesions_ = has_lesions_ || sums.with_any_lesion > 0;
  is_telling_ = is_telling_ || sums.healthy > 0 || sums.found + sums.missed > 1;
}

double LesionScores::total(double Sums::* term, std::span<const int> counts) const {
  double sum = 0;
  for (std::size_t i = 0; i < cases_.size(); ++i) sum += cases_[i].*term * counts[i];
  return sum;
}

std::vector<double> LesionScores::evaluate(std::span<const int> counts) const {
  const auto sum = [&](double Sums::* term) { return total(term, counts); };
  const double scans = sum(&Sums::scans);
  const double healthy = sum(&Sums::healthy);
  const double found = sum(&Sums::found);
  const double missed = sum(&Sums::missed);
  const double false_positives = sum(&Sums::false_positives);
  return {sum(&Sums::dice) / (scans - healthy),
          sum(&Sums::marked) / healthy,
          found / (found + missed),
          false_positives / scans,
          2 * found / ((2 * found) + missed + false_positives),
          sum(&Sums::lesion_dice) / sum(&Sums::with_any_lesion)};
}

Json LesionScores::summary() const {
  const std::vector once(cases_.size(), 1);
  Json summary{{"healthy_cases", std::lround(total(&Sums::healthy, once))},
               {"lesions", std::lround(total(&Sums::found, once) + total(&Sums::missed, once))}};
  for (std::size_t i = 0; const double value : evaluate(once))
    summary[lesion_metrics.at(i++).name] = number_or_null(value);
  return summary;
}

std::vector<std::vector<std::string>> lesion_table(const Json& classes) {
  std::vector<std::vector<std::string>> rows{{"class"}};
  for (const LesionMetric& metric : lesion_metrics) rows[0].emplace_back(metric.title);
  rows[0].emplace_back("clDice");
  for (const auto& [key, entry] : classes.items()) {
    const Json lesions = entry.value("lesions", Json::object());
    if (entry.at("cases") == 0 || (lesions.empty() && !entry.contains("cl_dice"))) continue;
    std::vector<std::string>& row = rows.emplace_back(1, fmt::format("{} {}", key, entry.value("name", "")));
    for (const LesionMetric& metric : lesion_metrics) row.push_back(format_score(lesions.value(metric.name, Json())));
    row.push_back(format_score(entry.value("cl_dice", Json())));
    for (const auto& [column, count] : {std::pair(2, "healthy_cases"), std::pair(3, "lesions")}) {
      if (lesions.value(count, 0) > 0) row[column] += fmt::format(" of {}", lesions.value(count, 0));
    }
  }
  if (std::ranges::all_of(rows.begin() + 1, rows.end(), [](const auto& row) { return row.back() == "none"; })) {
    for (auto& row : rows) row.pop_back();
  }
  if (rows.size() == 1) rows.clear();
  return rows;
}

std::string format_lesion_table(const Json& classes) {
  std::string text;
  for (const std::vector<std::string>& row : lesion_table(classes)) {
    text += fmt::format("{}{:<28}", text.empty() ? "\n" : "", row[0]);
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t width = i <= lesion_metrics.size() ? std::strlen(lesion_metrics.at(i - 1).title) : 6;
      text += fmt::format("  {:>{}}", row[i], width);
    }
    text += "\n";
  }
  return text;
}

}  // namespace trainer
