#include "report/course.h"

#include <algorithm>
#include <set>

#include "report/exit_file.h"

namespace trainer {
namespace {

bool is_routine(const std::string& event) {
  static const std::set<std::string> routine{"launched", "started", "checkpoint", "validated", "best_model", "finished",
                                             // These end a start, whose reason tells of them.
                                             "stopped", "failed", "hang"};
  return routine.contains(event);
}

std::string details_of(const Json& event) {
  std::string text;
  for (const auto& [key, value] : event.items()) {
    if (key == "event" || key == "time") continue;
    const std::string shown = value.is_string()         ? value.get<std::string>()
                              : value.is_number_float() ? fmt::format("{:.1f}", value.get<double>())
                                                        : to_line(value);
    text += fmt::format("{}{}: {}", text.empty() ? "" : ", ", key, shown);
  }
  return text;
}

double overlap(double from, double to, const std::vector<Span>& spans) {
  double sum = 0;
  for (const Span& span : spans) sum += std::max(std::min(to, span.to) - std::max(from, span.from), 0.0);
  return sum;
}

}  // namespace

Course trace_course(const RunFolder& folder, const std::vector<Json>& events, bool is_running) {
  Course course;
  std::vector<Start> starts = list_starts(events, read_last_exit(folder));
  if (starts.empty()) return course;
  course.began = starts[0].time;
  course.restarts = starts.size() - 1;
  if (is_running) starts.back().last_heard = seconds_now();

  std::vector<Span> pauses;
  std::vector<Span> marks;
  for (const Json& event : events) {
    std::string kind = text_in(event, "event");
    const double time = time_of(event) - course.began;
    if (is_routine(kind)) continue;
    if (kind == "paused") pauses.push_back({time - number_in(event, "seconds").value_or(0), time, kind, kind});
    if (kind != "paused" && kind != "resumed") marks.push_back({time, time, "incident", kind});
    std::ranges::replace(kind, '_', ' ');
    course.incidents.push_back({time, kind, details_of(event)});
  }

  double kept = 0;
  double timed_from = 0;  // a run from an older release has no timings of its first steps
  for_each_record(folder.timings(), [&](const Json& line) {
    const double end = number_in(line, "ended").value_or(0);
    const double saving = number_in(line, "saving").value_or(0);
    const double taken = number_in(line, "waiting").value_or(0) + number_in(line, "computing").value_or(0);
    if (course.step_seconds.empty() && number_in(line, "step") > 1) timed_from = end - taken - course.began;
    kept += course.step_seconds.emplace_back(taken - overlap(end - course.began - taken, end - course.began, pauses));
    if (saving > 0) course.saving_seconds.push_back(saving);
    const auto next = std::ranges::upper_bound(starts, end, {}, &Start::time);
    if (next != starts.begin()) std::prev(next)->last_heard = std::max(std::prev(next)->last_heard, end);
  });

  course.length = starts.back().last_heard - course.began;
  course.spans = {{0, course.length, "down", "not running"}};
  for (const Start& start : starts) {
    course.spans.push_back({start.time - course.began, start.last_heard - course.began, "running", "running"});
    if (start.exit_code == 0 || (is_running && &start == &starts.back())) continue;
    course.incidents.push_back({start.last_heard - course.began, "ended", start.reason});
    marks.push_back({start.last_heard - course.began, start.last_heard - course.began, "down", start.reason});
  }
  course.spans.insert(course.spans.end(), pauses.begin(), pauses.end());
  course.spans.insert(course.spans.end(), marks.begin(), marks.end());
  std::ranges::stable_sort(course.incidents, {}, &Course::Incident::time);
  course.paused = overlap(0, course.length, pauses);
  const double unpaused = course.length - timed_from - overlap(timed_from, course.length, pauses);
  if (!course.step_seconds.empty() && unpaused > 0) course.goodput = kept / unpaused;
  return course;
}

}  // namespace trainer
