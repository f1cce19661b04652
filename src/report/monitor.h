#pragma once

#include <mutex>

#include "checkpoint/run_folder.h"
#include "config/settings.h"
#include "telemetry/bounded_log.h"
#include "telemetry/events.h"
#include "telemetry/gauges.h"
#include "telemetry/heartbeat.h"
#include "telemetry/resources.h"
#include "telemetry/trends.h"

namespace trainer {

// Shows a running process to the outside: status.json each second, monitor.jsonl and its warnings, and the Prometheus
// endpoint. All is done on threads of its own, which training never waits for. It must live until the process ends.
class Monitor {
 public:
  Monitor(const RunSettings& config, const Heartbeat& heartbeat, const Gauges& gauges, Events& events);

 private:
  Json status() const;
  void keep_status();
  void take_sample();
  void warn(const std::string& kind, const std::string& text);

  const RunFolder folder_;
  const Heartbeat& heartbeat_;
  const Gauges& gauges_;
  Events& events_;
  const double started_;
  const BoundedLog log_;
  Resources resources_;
  Trends trends_;
  bool driver_is_silent_ = false;

  std::mutex mutex_;
  Json latest_ = Json::object();
};

}  // namespace trainer
