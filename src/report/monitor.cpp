#include "report/monitor.h"

#include <fcntl.h>
#include <pthread.h>

#include "base/log.h"
#include "base/obstacle.h"
#include "base/requests.h"
#include "report/history.h"
#include "report/status.h"
#include "storage/folder_lock.h"
#include "system/records.h"
#include "telemetry/activity.h"
#include "telemetry/prometheus.h"

namespace trainer {
namespace {

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <class Work>
void start_thread(const char* name, Work work) {
  std::thread([name, work] {
    ::pthread_setname_np(::pthread_self(), name);
    try {
      work();
    } catch (const std::exception& error) {
      log::warn("the {} thread has ended, and training continues without it: {}", name, error.what());
    }
  }).detach();
}

}  // namespace

Monitor::Monitor(const RunSettings& config, const Heartbeat& heartbeat, const Gauges& gauges, Events& events)
    : folder_{config.output},
      heartbeat_(heartbeat),
      gauges_(gauges),
      events_(events),
      started_(seconds_now()),
      log_(folder_.monitor(), config.log.max_size),
      resources_(config.output, config.checkpoint.staging.starts_with('/') ? config.checkpoint.staging : "/dev/shm") {
  start_thread("status", [this] { keep_status(); });
  start_thread("monitor", [this, every = config.monitor.every] {
    for (;; std::this_thread::sleep_for(every)) take_sample();
  });
  if (!config.monitor.prometheus) return;
  const bool serves = serve_prometheus(*config.monitor.prometheus, [this] {
    Json statistics = status();
    statistics["pseudo_dice"] = gauges_.read().pseudo_dice;
    const std::scoped_lock lock(mutex_);
    statistics.update(latest_);
    if (latest_.contains("checkpoint_time"))
      statistics["checkpoint_age_seconds"] = seconds_now() - latest_["checkpoint_time"].get<double>();
    return statistics;
  });
  if (!serves) {
    warn("no_endpoint", fmt::format("monitor.prometheus: cannot listen on {}, so no metrics are served. Choose a free "
                                    "port, and an address of this machine.",
                                    *config.monitor.prometheus));
  }
}

Json Monitor::status() const {
  const Heartbeat::Pulse pulse = heartbeat_.pulse();
  const Gauges::Reading now = gauges_.read();
  const std::vector<std::string> obstacles = list_obstacles();
  const auto left =
      now.step_seconds ? Json(*now.step_seconds * static_cast<double>(now.last_step - *now.step)) : Json();
  return {{"version", status_format},
          {"time", format_time()},
          {"started", started_},
          {"phase", pulse.phase},
          {"in_flight", list_activities().substr(0, 500)},
          {"obstacle", obstacles.empty() ? Json() : Json(obstacles[0].substr(0, 1000))},
          {"silent_seconds", to_seconds(pulse.silence)},
          {"deadline_seconds", to_seconds(pulse.deadline)},
          {"step", or_null(now.step)},
          {"steps", now.step ? Json(now.last_step) : Json()},
          {"loss", or_null(now.loss)},
          {"learning_rate", or_null(now.learning_rate)},
          {"score", or_null(now.metric)},
          {"step_seconds", or_null(now.step_seconds)},
          {"seconds_left", left},
          {"waiting_seconds", now.total.waiting},
          {"computing_seconds", now.total.computing},
          {"saving_seconds", now.total.saving}};
}

// A sleep that took far too long is the only sign of SIGSTOP or `docker pause`.
void Monitor::keep_status() {
  UniqueFd lock;  // tells a reader that the status is a living process's, and not its predecessor's
  while (true) {
    // Closed each time, since only that makes NFS show it to other machines.
    overwrite_record(UniqueFd(::open(folder_.status().c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)).get(),
                     to_sealed(status()));
    if (UniqueFd taken = try_to_lock(folder_.status())) lock = std::move(taken);  // the file may have been replaced
    if (std::error_code ignored; fs::exists(folder_.finish_request(), ignored)) request_finish();
    for (Duration slept{}; slept < status_interval; slept += status_interval / 10) {
      const auto before = std::chrono::steady_clock::now();
      std::this_thread::sleep_for(status_interval / 10);
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - before;
      if (took > 2 * status_interval) events_.record("paused", {{"seconds", took.count()}});
    }
  }
}

void Monitor::take_sample() {
  const Gauges::Reading now = gauges_.read();
  Json statistics = resources_.read();
  Json line{{"time", format_time()}, {"step", or_null(now.step)}};
  line.update(statistics);
  log_.append(to_line(line) + "\n");

  if (statistics["gpus"].is_null() && !std::exchange(driver_is_silent_, true)) {
    warn("gpu_silent",
         "the GPU driver does not respond. If steps stall too, run on another node, and reboot this one.");
  }
  if (now.step_seconds) {
    const Json& limit = statistics["cgroup_limit"];
    const double available = statistics["available_memory"];
    for (const auto& [kind, text] : trends_.add(
             {.seconds = seconds_now(),
              .memory = statistics["memory"],
              .spare_memory = limit.is_null() ? available
                                              : limit.get<double>() - statistics["cgroup_memory"].get<double>(),
              .disk_free = statistics["disk_free"].is_null() ? std::nullopt
                                                             : std::optional(statistics["disk_free"].get<double>()),
              .waiting = now.total.waiting,
              .computing = now.total.computing,
              .seconds_left = *now.step_seconds * static_cast<double>(now.last_step - *now.step)})) {
      warn(kind, text);
    }
  }
  if (const auto checkpoint = newest_checkpoint(folder_)) statistics["checkpoint_time"] = checkpoint->time;
  const std::scoped_lock lock(mutex_);
  latest_ = std::move(statistics);
}

void Monitor::warn(const std::string& kind, const std::string& text) {
  events_.record("warning", {{"kind", kind}, {"cause", text}});
  log::warn("{}", text);
}

}  // namespace trainer
