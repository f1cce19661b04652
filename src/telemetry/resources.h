#pragma once

#include <future>

#include "base/json.h"
#include "system/cgroup.h"

namespace trainer {

// Reads what the machine has left, and who is using it. A call can block on a dead disk, but not on a faulty GPU.
class Resources {
 public:
  Resources(fs::path output, fs::path staging) : output_(std::move(output)), staging_(std::move(staging)) {}

  // The fields of a line of monitor.jsonl that docs/monitoring.md lists. "gpus" is null while the driver is silent.
  Json read();

 private:
  Json read_gpus();

  const fs::path output_;
  const fs::path staging_;
  const Cgroup cgroup_;
  std::future<Json> gpus_;
};

}  // namespace trainer
