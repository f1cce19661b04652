#include "telemetry/heartbeat.h"

#include <fmt/format.h>

#include "base/obstacle.h"
#include "telemetry/activity.h"

namespace trainer {
namespace {

constexpr Duration pace = std::chrono::milliseconds(100);

// The init waits this much longer, so that our own report, which knows more, comes first.
constexpr Duration init_margin = std::chrono::seconds(2);

std::string describe_hang(const std::string& phase, Duration deadline) {
  if (const auto causes = list_obstacles(); !causes.empty()) {
    return fmt::format("{} This has held up {} for {}. Fix that, and start again. In flight: {}.", causes[0], phase,
                       format_duration(deadline), list_activities());
  }
  return fmt::format(
      "hang: {} made no progress for {}. In flight: {}. If such work can take this long, raise its deadline under "
      "guards.",
      phase, format_duration(deadline), list_activities());
}

}  // namespace

Heartbeat::Heartbeat(std::string phase, Duration deadline, OnHang on_hang)
    : on_hang_(std::move(on_hang)), phase_(std::move(phase)), deadline_(deadline) {
  Notice notice;
  notice.uses_exit_codes = true;
  notice.heartbeat = true;
  notice.deadline = deadline_ + init_margin;
  notice.status = phase_;
  notifier_.send(notice);
  watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

void Heartbeat::enter(const std::string& phase, Duration deadline) {
  const std::scoped_lock lock(mutex_);
  phase_ = phase;
  deadline_ = deadline;
  beat();
}

void Heartbeat::report_progress(const std::string& what) {
  Notice notice;
  notice.progress = what;
  notifier_.send(notice);
}

void Heartbeat::report_ending(const std::string& why) {
  const std::scoped_lock lock(mutex_);
  Notice notice;
  notice.status = ending_ = why;
  notifier_.send(notice);
}

std::string Heartbeat::phase() const {
  const std::scoped_lock lock(mutex_);
  return phase_;
}

Duration Heartbeat::awake_time() {
  const std::scoped_lock lock(mutex_);
  return clock_.advance(pace);
}

Heartbeat::Pulse Heartbeat::pulse() const {
  const std::scoped_lock lock(mutex_);
  return {.phase = phase_, .silence = silence_, .deadline = deadline_};
}

void Heartbeat::watch(const std::stop_token& stop) {
  Duration last_beat{};
  std::uint64_t seen = 0;
  while (true) {
    std::unique_lock lock(mutex_);
    if (tick_.wait_for(lock, stop, pace, [&] { return stop.stop_requested(); })) return;
    const std::string phase = phase_;
    const Duration deadline = deadline_;
    const std::uint64_t beats = beats_;
    const bool ending = ending_.has_value();
    lock.unlock();

    const Duration now = awake_time();
    silence_ = seen == beats ? now - last_beat : Duration::zero();
    if (std::exchange(seen, beats) != beats) {
      last_beat = now;
      Notice notice;
      notice.heartbeat = true;
      notice.deadline = deadline + init_margin;
      const std::string activities = list_activities();
      if (!ending) notice.status = activities == "nothing" ? phase : fmt::format("{}: {}", phase, activities);
      notifier_.send(notice);
    } else if (now - last_beat > deadline) {
      on_hang_(phase, describe_hang(phase, deadline));
      return;
    }
  }
}

}  // namespace trainer
