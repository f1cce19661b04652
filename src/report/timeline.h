#pragma once

#include "report/chart.h"
#include "report/history.h"

namespace trainer {

// How a run went, from its first start to its last sign of life. Times are seconds since that start.
struct Timeline {
  struct Incident {
    double time = 0;
    std::string what;
    std::string detail;
  };

  double began = 0;  // since 1970
  double length = 0;
  double paused = 0;
  std::optional<double> goodput;  // the time in steps that were kept, divided by the wall time without pauses
  std::vector<double> step_seconds;
  std::vector<double> saving_seconds;
  std::vector<Span> spans;  // "running", "down", "paused" and "incident"
  std::vector<Incident> incidents;
  std::size_t restarts = 0;
};

Timeline read_timeline(const RunFolder& folder, const std::vector<Json>& events, bool is_running);

}  // namespace trainer
