#pragma once

#include <string>
#include <vector>

#include "config/requested.h"
#include "config/schema.h"

namespace trainer {

struct Change {
  std::string key;
  Json before;
  Json after;
};

// The config for resuming a run. `requested` is what the user gives now, `first` what they gave at the run's first
// start, and `stored` what it last ran with. Keys that decide the weights keep their stored values; if the user asks
// for others, this throws Error with every difference.
RequestedConfig resume_config(const Schema& schema, const RequestedConfig& requested, const ConfigValues& first,
                              const RequestedConfig& stored);

// Both must come from one schema.
std::vector<Change> differences(const ConfigValues& before, const ConfigValues& after);

}  // namespace trainer
