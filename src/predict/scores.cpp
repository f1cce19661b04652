#include "predict/scores.h"

#include <numeric>

namespace trainer {
namespace {

Json mean_of(const std::vector<double>& values) {
  if (values.empty()) return nullptr;
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

std::string format_dice(const Json& value) {
  return value.is_null() ? "none" : fmt::format("{:.4f}", value.get<double>());
}

}  // namespace

Json summarize(const Scores& scores, const std::vector<ClassLabel>& classes) {
  std::map<int, std::vector<double>> by_label;
  std::map<int, std::string> names;
  for (const ClassLabel& label : classes) {
    if (label.value == 0) continue;
    by_label[label.value] = {};
    names[label.value] = label.name;
  }
  Json cases = Json::object();
  for (const auto& [name, overlaps] : scores) {
    std::vector<double> all;
    Json each = Json::object();
    for (const auto& [label, overlap] : overlaps) {
      by_label[label].push_back(all.emplace_back(dice(overlap)));
      each[std::to_string(label)] = {{"dice", all.back()}};
    }
    cases[name] = {{"mean_dice", mean_of(all)}, {"classes", each}};
  }
  std::vector<double> means;
  Json per_class = Json::object();
  for (const auto& [label, values] : by_label) {
    Json& entry = per_class[std::to_string(label)];
    if (names.contains(label)) entry["name"] = names[label];
    entry["dice"] = mean_of(values);
    entry["cases"] = values.size();
    if (!values.empty()) means.push_back(entry["dice"]);
  }
  return {{"mean_dice", mean_of(means)}, {"classes", per_class}, {"cases", cases}};
}

std::string format_summary(const Json& summary) {
  std::string table = fmt::format("{:<28} {:>6} {:>6}\n", "class", "Dice", "cases");
  for (const auto& [label, entry] : summary.at("classes").items()) {
    table += fmt::format("{:<28} {:>6} {:>6}\n", fmt::format("{} {}", label, entry.value("name", "")),
                         format_dice(entry.at("dice")), entry.at("cases").get<int>());
  }
  return table + fmt::format("{:<28} {:>6} {:>6}\n", "mean Dice", format_dice(summary.at("mean_dice")),
                             summary.at("cases").size());
}

}  // namespace trainer
