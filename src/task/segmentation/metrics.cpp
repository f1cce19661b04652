#include "task/segmentation/metrics.h"

#include <numeric>

#include "base/statistics.h"
#include "base/triple.h"
#include "report/scores.h"
#include "system/text.h"

namespace trainer {
namespace {

Json mean_of(const std::vector<double>& values) {
  if (values.empty()) return nullptr;
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

Json mean_dice_of(const Json& classes) {
  std::vector<double> values;
  for (const Json& entry : classes) {
    if (!entry.at("dice").is_null()) values.push_back(entry.at("dice"));
  }
  return mean_of(values);
}

Json average(const CaseMetrics& results, const Labeling& labeling) {
  std::map<int, std::string> names;
  std::map<int, int> misses;
  std::map<int, int> votes_for_thin;
  std::map<int, std::map<std::string, std::vector<double>>> statistics;
  for (const Target& target : labeling.targets) {
    names[labeling.values[target.painted]] = target.name;
    statistics[labeling.values[target.painted]]["dice"] = {};
  }
  for (const auto& [name, result] : results) {
    for (const auto& [key, entry] : result.at("classes").items()) {
      const int value = std::stoi(key);
      for (const char* metric : {"dice", "surface_dice", "hd95", "cl_dice"}) {
        if (!entry.contains(metric)) continue;
        auto& values = statistics[value][metric];
        if (!entry.at(metric).is_null()) values.push_back(entry.at(metric));
      }
      misses[value] += entry.contains("missed") ? 1 : 0;
      if (!entry.contains("missed") && !entry.contains("spurious"))
        votes_for_thin[value] += entry.contains("thin") ? 1 : -1;
    }
  }
  Json classes = Json::object();
  for (const auto& [value, metrics] : statistics) {
    Json& entry = classes[std::to_string(value)];
    if (names.contains(value)) entry["name"] = names[value];
    for (const auto& [metric, values] : metrics) entry[metric] = mean_of(values);
    entry["cases"] = metrics.at("dice").size();
    entry["misses"] = misses[value];
    if (metrics.contains("hd95")) entry["hd95_cases"] = metrics.at("hd95").size();
    if (votes_for_thin[value] <= 0) entry.erase("cl_dice");
    LesionScores lesions;
    for (const auto& [name, result] : results) lesions.add(result, std::to_string(value));
    if (lesions.apply()) entry["lesions"] = lesions.summary();
  }
  return {{"mean_dice", mean_dice_of(classes)}, {"classes", classes}};
}

Json classification_of(const CaseMetrics& results) {
  std::map<std::string, std::array<std::vector<double>, 2>> by_target;
  for (const auto& [name, result] : results) {
    if (!result.contains("answers")) continue;
    for (const auto& [output, target] : result.at("answers").items()) {
      auto& probabilities = by_target[output];
      if (!target.is_null()) probabilities[target.get<bool>() ? 1 : 0].push_back(result.at("probabilities").at(output));
    }
  }
  Json outputs = Json::object();
  for (const auto& [output, probabilities] : by_target) {
    const auto& [no, yes] = probabilities;
    outputs[output] = {{"auc", no.empty() || yes.empty() ? Json() : Json(area_under_roc(yes, no))},
                       {"positives", yes.size()},
                       {"negatives", no.size()}};
  }
  return outputs;
}

std::string format_metric(const Json& value, int decimals = 4) {
  return value.is_null() ? "none" : fmt::format("{:.{}f}", value.get<double>(), decimals);
}

std::string format_classes(const std::string& title, const Json& averages, std::size_t cases, bool skip_empty) {
  constexpr std::string_view row = "{:<28} {:>6} {:>6} {:>13} {:>8} {:>7}\n";
  std::string table = fmt::format(row, title, "Dice", "cases", "surface Dice", "HD95", "missed");
  for (const auto& [value, entry] : averages.at("classes").items()) {
    if (skip_empty && entry.at("cases") == 0) continue;
    table += fmt::format(row, fmt::format("{} {}", value, entry.value("name", "")), format_metric(entry.at("dice")),
                         entry.at("cases").get<int>(), format_metric(entry.value("surface_dice", Json())),
                         format_metric(entry.value("hd95", Json()), 2), entry.value("misses", 0));
  }
  return table + fmt::format("{:<28} {:>6} {:>6}{}\n", "mean Dice", format_metric(averages.at("mean_dice")), cases,
                             skip_empty ? "" : name_unscored_classes(averages.at("classes"), "dice"));
}

}  // namespace

Json summarize_masks(const CaseMetrics& results, const Labeling& labeling) {
  Json summary = average(results, labeling);
  std::map<std::string, CaseMetrics> by_dataset;
  Json cases = Json::object();
  for (const auto& [name, result] : results) {
    by_dataset[result.value("dataset", "")][name] = result;
    Json entry{{"mean_dice", mean_dice_of(result.at("classes"))}};
    entry.update(result);
    append_member(cases, name, std::move(entry));
  }
  if (by_dataset.size() > 1) {
    for (const auto& [dataset, part] : by_dataset) {
      summary["datasets"][dataset] = average(part, labeling);
      summary["datasets"][dataset]["cases"] = part.size();
    }
  }
  if (const Json outputs = classification_of(results); !outputs.empty()) summary["classification"] = outputs;
  summary["cases"] = std::move(cases);
  return summary;
}

Json take_confusions(CaseMetrics& results, const Labeling& labeling) {
  constexpr double least_fraction = 0.1;
  std::map<std::int64_t, double> totals;
  std::map<std::pair<std::int64_t, std::int64_t>, double> counts;
  for (auto& [name, result] : results) {
    for (const auto& [truth, predicted, voxels] : result.value("confusions", std::vector<Int3>())) {
      totals[truth] += static_cast<double>(voxels);
      counts[{truth, predicted}] += static_cast<double>(voxels);
    }
    result.erase("confusions");
  }
  Json confusions = Json::array();
  if (labeling.activation == Activation::regions) return confusions;  // a region's classes have no names
  for (const Target& truth : labeling.targets) {
    for (const Target& other : labeling.targets) {
      const auto count = counts.find({truth.painted, other.painted});
      if (&truth == &other || count == counts.end()) continue;
      if (const double fraction = count->second / totals[truth.painted]; fraction >= least_fraction) {
        confusions.push_back({{"class", truth.name}, {"predicted_as", other.name}, {"fraction", fraction}});
      }
    }
  }
  return confusions;
}

std::string format_mask_summary(const Json& summary) {
  std::string text;
  const Json datasets = summary.value("datasets", Json::object());
  for (const auto& [name, part] : datasets.items()) text += format_classes(name, part, part.at("cases"), true) + "\n";
  if (summary.contains("classification")) {
    constexpr std::string_view row = "{:<28} {:>6} {:>6} {:>6}\n";
    text += fmt::format(row, "classification", "AUC", "yes", "no");
    for (const auto& [name, entry] : summary.at("classification").items()) {
      text += fmt::format(row, name, format_metric(entry.at("auc")), entry.at("positives").get<int>(),
                          entry.at("negatives").get<int>());
    }
    text += "\n";
  }
  if (summary.contains("postprocessing")) text += describe_postprocessing(summary) + "\n\n";
  return text + format_classes("class", summary, summary.at("cases").size(), false) +
         format_lesion_table(summary.at("classes"));
}

}  // namespace trainer
