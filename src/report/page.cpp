#include "report/page.h"

#include <fmt/ranges.h>

#include <ranges>

#include "report/curves.h"
#include "report/html.h"
#include "report/result_sections.h"
#include "report/status.h"
#include "report/timeline.h"
#include "system/records.h"
#include "telemetry/bounded_log.h"

namespace trainer {
namespace {

constexpr std::size_t most_incidents = 200;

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

struct TimeUnit {
  double seconds;
  const char* label;
};

TimeUnit unit_for(const Timeline& timeline) {
  if (timeline.length > 3 * 3600) return {3600, "hours"};
  return timeline.length > 180 ? TimeUnit{60, "minutes"} : TimeUnit{1, "seconds"};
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
  html += hidden > 0 ? fmt::format("The first {} are only in events.jsonl.", hidden) : "";
  html += R"(</p><table class="faults">)";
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
  const Series metrics = event_curve(events, "validated", Json::json_pointer() / task.metric, task.metric_title);

  std::string charts =
      section("Loss", line_chart(loss_curves(folder), "step")) + section("Validation", line_chart({metrics}, "step"));
  if (const std::vector<Series> dice = pseudo_dice_curves(events); !dice.empty())
    charts += section("Pseudo-Dice of each class", line_chart(dice, "step"));
  charts += section("Memory, in MiB", memory_chart(folder, timeline));
  charts += section("Step times", milliseconds_chart(timeline.step_seconds));
  charts += section("Time that training waited for a checkpoint", milliseconds_chart(timeline.saving_seconds));
  std::string html = fmt::format(R"({}<div class="charts">{}</div>{})", headline(status, timeline, metrics), charts,
                                 result_sections(folder.root));
  for (const Gallery& gallery : task.galleries) html += section(gallery.title, gallery_html(gallery));
  return html_page(fs::canonical(folder.root).filename().string(),
                   status["state"] == "finished" ? "" : text_in(status, "detail"),
                   html + section("Faults and recoveries", faults(timeline)));
}

}  // namespace trainer
