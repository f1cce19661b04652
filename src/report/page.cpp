#include "report/page.h"

#include <fmt/ranges.h>

#include <ranges>

#include "report/status.h"
#include "report/timeline.h"
#include "system/records.h"
#include "telemetry/bounded_log.h"

namespace trainer {
namespace {

constexpr std::size_t most_incidents = 200;

constexpr std::string_view head = R"(<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width"><style>
:root { color-scheme: light dark; --faint: #8883; --dim: #777 }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 24px auto; padding: 0 16px }
h1 { font-size: 22px; margin: 0 } h2 { font-size: 15px; margin: 18px 0 4px }
.note, figcaption, dt { color: var(--dim); margin: 2px 0; font-size: 13px; overflow-wrap: anywhere }
dl { display: flex; flex-wrap: wrap; gap: 8px 40px } dd { font-size: 22px; margin: 0 }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(330px, 1fr)); gap: 0 24px }
.cases { display: grid; grid-template-columns: repeat(auto-fill, minmax(165px, 1fr)); gap: 12px }
figure { margin: 0 } img { width: 100%; aspect-ratio: 1; object-fit: contain; background: #000 }
svg { width: 100%; fill: currentColor } text { fill: var(--dim); font-size: 14px } .grid { stroke: var(--faint) }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6 } polygon { opacity: .2 }
.c0 { color: #0072b2 } .c1, .incident { color: #e69f00 } .c2, .running { color: #009e73 } .c3 { color: #cc79a7 }
.down { color: #d55e00 } .paused { color: #999 }
table { border-collapse: collapse; width: 100% } td:nth-child(-n+2) { white-space: nowrap }
td { border-top: 1px solid var(--faint); padding: 3px 16px 3px 0; vertical-align: top }
</style>)";

std::string base64(std::string_view bytes) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); i += 3) {
    const std::string_view group = bytes.substr(i, 3);
    std::uint32_t bits = 0;
    for (std::size_t k = 0; k < 3; ++k)
      bits = (bits << 8U) | (k < group.size() ? static_cast<unsigned char>(group[k]) : 0U);
    for (std::size_t k = 0; k < 4; ++k) text += k <= group.size() ? digits[(bits >> (18 - (6 * k))) & 63U] : '=';
  }
  return text;
}

std::string section(std::string_view title, const std::string& content) {
  return fmt::format("<section><h2>{}</h2>{}</section>\n", escape_html(title), content);
}

struct TimeUnit {
  double seconds;
  const char* label;
};

TimeUnit unit_for(const Timeline& timeline) {
  if (timeline.length > 3 * 3600) return {3600, "hours"};
  return timeline.length > 180 ? TimeUnit{60, "minutes"} : TimeUnit{1, "seconds"};
}

// A step that was validated again, after a resume or a rollback, keeps only its latest metric.
Series validation_curve(const std::vector<Json>& events, const TaskReport& task) {
  std::map<double, double> metrics;
  for (const Json& event : events) {
    const double step = number_in(event, "step").value_or(0);
    if (text_in(event, "event") == "rolled_back") metrics.erase(metrics.upper_bound(step), metrics.end());
    if (const auto metric = number_in(event, task.metric.c_str()); metric && text_in(event, "event") == "validated")
      metrics[step] = *metric;
  }
  Series series{.name = task.metric_title};
  for (const auto& [step, metric] : metrics) series.points.push_back({step, metric});
  return series;
}

std::string headline(const Json& status, const Timeline& timeline, const Series& metrics) {
  std::string list;
  const auto add = [&](std::string_view name, const std::string& value) {
    list += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", escape_html(name), escape_html(value));
  };
  add("state", text_in(status, "state"));
  add("step", to_line(status["step"]) + (status["steps"].is_null() ? "" : " of " + to_line(status["steps"])));
  if (!metrics.points.empty()) add(metrics.name, fmt::format("{:.4f}", metrics.points.back()[1]));
  add("wall time", format_seconds(timeline.length));
  if (timeline.goodput) add("goodput", fmt::format("{:.1f}%", 100 * *timeline.goodput));
  add("restarts", std::to_string(timeline.restarts));
  add("quarantined", std::to_string(status["quarantined"].size()));
  return "<dl>" + list + "</dl>\n";
}

std::string loss_chart(const RunFolder& folder) {
  std::vector<Series> series;  // the loss, and any parts of it
  for_each_line(folder.metrics(), [&](const Json& line) {
    for (const auto& [name, value] : line.items()) {
      if (!name.ends_with("loss") || !value.is_number()) continue;
      const auto found = std::ranges::find(series, name, &Series::name);
      Series& curve = found == series.end() ? series.emplace_back(name) : *found;
      curve.points.push_back({number_in(line, "step").value_or(0), value.get<double>()});
    }
  });
  return line_chart(series, "step");
}

std::string memory_chart(const RunFolder& folder, const Timeline& timeline) {
  std::vector<Series> series{{"process", {}}, {"container", {}}, {"fullest GPU", {}}};
  for (const fs::path& path : {older_half(folder.monitor()), folder.monitor()}) {
    for_each_line(path, [&](const Json& line) {
      std::optional<double> gpu;
      for (const Json& each : line.value("gpus", Json())) gpu = std::max(gpu, number_in(each, "memory_used"));
      const double time = (time_of(line) - timeline.began) / unit_for(timeline).seconds;
      for (std::size_t i = 0; const auto& bytes : {number_in(line, "memory"), number_in(line, "cgroup_memory"), gpu}) {
        if (bytes) series[i].points.push_back({std::max(time, 0.0), *bytes / (1 << 20)});
        ++i;
      }
    });
  }
  return line_chart(series, unit_for(timeline).label);
}

std::string milliseconds_chart(std::vector<double> seconds) {
  for (double& value : seconds) value *= 1000;
  return histogram(seconds, "milliseconds");
}

std::string faults(Timeline timeline) {
  const auto [unit, label] = unit_for(timeline);
  for (Span& span : timeline.spans) span = {span.from / unit, span.to / unit, span.kind, span.title};
  std::string html = timeline_chart(timeline.spans, timeline.length / unit, label) + R"(<p class="note">)";
  for (const char* kind : {"running", "down", "paused", "incident"})
    html += fmt::format(R"(<span class="{0}">&#9632;</span> {0} )", kind);
  const std::size_t hidden = timeline.incidents.size() - std::min(timeline.incidents.size(), most_incidents);
  html += hidden > 0 ? fmt::format("The first {} are only in events.jsonl.</p><table>", hidden) : "</p><table>";
  for (const auto& [time, what, detail] : std::span(timeline.incidents).subspan(hidden)) {
    html += fmt::format("<tr><td>{}<td>{}<td>{}\n", format_seconds(time), escape_html(what), escape_html(detail));
  }
  return html + "</table>";
}

std::string gallery_html(const Gallery& gallery) {
  std::string html = fmt::format(R"(<p class="note">{}</p><div class="cases">)", escape_html(gallery.note));
  for (const auto& [png, failure, caption] : gallery.figures) {
    html += png.empty() ? "<figure>No image: " + escape_html(failure)
                        : fmt::format(R"(<figure><img alt="" src="data:image/png;base64,{}">)", base64(png));
    html += fmt::format("<figcaption>{}</figcaption></figure>\n",
                        fmt::join(std::views::transform(caption, escape_html), "<br>"));
  }
  return html + "</div>";
}

}  // namespace

std::string render_report(const RunFolder& folder, const Json& status,
                          const std::function<TaskReport(const Manifest&)>& ask_task) {
  const std::vector<Json> events = read_lines(folder.events());
  const auto manifest = read_manifest(folder.manifest());
  const Timeline timeline = read_timeline(folder, events, is_running(status));
  const TaskReport task = manifest ? ask_task(*manifest) : TaskReport();
  const Series metrics = validation_curve(events, task);
  const std::string title = escape_html(fs::canonical(folder.root).filename().string());

  std::string html = fmt::format(R"({0}<title>{1}</title><h1>{1}</h1><p class="note">As of {2}Z. {3}</p>)", head, title,
                                 format_time().substr(0, 19),
                                 status["state"] == "finished" ? "" : escape_html(text_in(status, "detail")));
  html += headline(status, timeline, metrics) + R"(<div class="charts">)";
  html += section("Loss", loss_chart(folder)) + section("Validation", line_chart({metrics}, "step"));
  html += section("Memory, in MiB", memory_chart(folder, timeline));
  html += section("Step times", milliseconds_chart(timeline.step_seconds));
  html += section("Time that training waited for a checkpoint", milliseconds_chart(timeline.saving_seconds)) + "</div>";
  if (task.gallery) html += section(task.gallery->title, gallery_html(*task.gallery));
  return html + section("Faults and recoveries", faults(timeline)) + "</html>\n";
}

}  // namespace trainer
