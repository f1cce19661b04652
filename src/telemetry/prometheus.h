#pragma once

#include <functional>
#include <string>

#include "base/json.h"

namespace trainer {

// Serves GET /metrics at `address`, which is PORT, on loopback, or HOST:PORT, until the process ends. Each answer is
// made from `figures`: the fields of status.json and monitor.jsonl in one object. False if it cannot listen there.
bool serve_prometheus(const std::string& address, std::function<Json()> statistics);

}  // namespace trainer
