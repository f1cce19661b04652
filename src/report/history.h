#pragma once

#include <optional>
#include <vector>

#include "base/json.h"
#include "checkpoint/run_folder.h"
#include "telemetry/json_lines.h"

// Reading an output folder that a run may be writing. Times are seconds since 1970.
namespace trainer {

double seconds_now();

// Of a record's "time"; 0 if it has none.
double time_of(const Json& record);

struct DurableCheckpoint {
  std::int64_t step = 0;
  double time = 0;
};
std::optional<DurableCheckpoint> newest_checkpoint(const RunFolder& folder);

// One process's time with the run.
struct Start {
  double time = 0;
  double last_heard = 0;
  std::optional<int> exit_code;  // none if it is running, or was killed with no recorded cause
  std::string reason;
};

// `last_exit` is from last_exit.json, and describes the latest.
std::vector<Start> list_starts(const std::vector<Json>& events, const Json& last_exit);

}  // namespace trainer
