#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "config/config.h"

namespace trainer {

struct Change {
  std::string key;
  Json before;
  Json after;
};

// The config for going on with a run. `requested` is what the user gives now, `first` what they gave at the run's
// first start, and `stored` what it last ran with. Keys that decide the weights keep their stored values; if the
// user asks for others, this throws Error with every difference.
Config continue_config(const Config& requested, const Config& first, const Config& stored);

std::vector<Change> differences(const Config& before, const Config& after);

}  // namespace trainer
