#include "report/curves.h"

#include <algorithm>
#include <map>

#include "telemetry/json_lines.h"

namespace trainer {

std::vector<Series> loss_curves(const RunFolder& folder) {
  std::vector<Series> series;
  for_each_line(folder.metrics(), [&](const Json& line) {
    for (const auto& [name, value] : line.items()) {
      if (!name.ends_with("loss") || !value.is_number()) continue;
      const auto found = std::ranges::find(series, name, &Series::name);
      Series& curve = found == series.end() ? series.emplace_back(name) : *found;
      curve.points.push_back({number_in(line, "step").value_or(0), value.get<double>()});
    }
  });
  return series;
}

Series event_curve(const std::vector<Json>& events, std::string_view kind, const Json::json_pointer& field,
                   std::string name) {
  std::map<double, double> values;
  for (const Json& event : events) {
    const double step = number_in(event, "step").value_or(0);
    if (text_in(event, "event") == "rolled_back") values.erase(values.upper_bound(step), values.end());
    if (text_in(event, "event") == kind && event.contains(field) && event[field].is_number())
      values[step] = event[field];
  }
  Series series{.name = std::move(name)};
  for (const auto& [step, value] : values) series.points.push_back({step, value});
  return series;
}

std::vector<Series> pseudo_dice_curves(const std::vector<Json>& events) {
  std::vector<Series> curves;
  const auto first =
      std::ranges::find(events, "pseudo_dice", [](const Json& event) { return text_in(event, "event"); });
  const Json classes = first == events.end() ? Json::object() : first->value("classes", Json::object());
  for (const auto& entry : classes.items()) {
    curves.push_back(event_curve(events, "pseudo_dice", Json::json_pointer("/classes") / entry.key(), entry.key()));
  }
  return curves;
}

}  // namespace trainer
