#include "telemetry/progress.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"

namespace trainer {

Progress::Progress(std::string label, std::string unit, std::int64_t done, std::int64_t total, Duration interval)
    : label_(std::move(label)),
      unit_(std::move(unit)),
      done_(static_cast<double>(done)),
      total_(static_cast<double>(total)),
      interval_(interval) {}

Progress::~Progress() {
  if (log::terminal_columns() > 0) log::set_status_line("");
}

void Progress::update_partly(double done, const std::string& detail) {
  if (done <= done_) return;
  const double fade = std::pow(0.99, std::min(done - done_, 1.0));
  const auto now = Clock::now();
  recent_seconds_ =
      (fade * recent_seconds_) + std::chrono::duration<double>(now - std::exchange(updated_, now)).count();
  recent_units_ = (fade * recent_units_) + done - std::exchange(done_, done);

  const int columns = log::terminal_columns();
  if (done < total_ && now - shown_ < (columns > 0 ? std::chrono::milliseconds(100) : interval_)) return;
  shown_ = now;

  const double each = recent_seconds_ / recent_units_;
  const auto speed = each < 1 ? fmt::format("{:.1f} {}s/s", 1 / each, unit_) : fmt::format("{:.1f} s/{}", each, unit_);
  const auto left = Duration(static_cast<std::int64_t>(each * (total_ - done) * 1e6));
  const auto text =
      fmt::format("{} {:.0f}/{:.0f}  {}{}{}{}", unit_, std::floor(done), total_, detail, detail.empty() ? "" : "  ",
                  speed, done < total_ ? fmt::format("  {} left", format_duration(left)) : "");
  if (columns == 0 || done >= total_) {
    if (columns > 0) log::set_status_line("");
    log::info("{}: {}", label_, text);
    return;
  }
  const auto width = std::clamp<std::int64_t>(columns - std::ssize(label_) - std::ssize(text) - 6, 0, 30);
  const auto bar = fmt::format(
      "{:<{}}", std::string(static_cast<std::size_t>(static_cast<double>(width) * done / total_), '#'), width);
  log::set_status_line(fmt::format("{} [{}] {}", label_, bar, text).substr(0, static_cast<std::size_t>(columns) - 1));
}

}  // namespace trainer
