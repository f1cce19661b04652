#pragma once

#include <optional>
#include <string>
#include <vector>

#include "entrypoint/gpu.h"
#include "entrypoint/options.h"

namespace trainer::init {

struct Placement {
  std::optional<CpuSet> cpus;
  std::optional<int> node;  // whose memory to prefer
  std::string remark;       // if `auto` found nothing to do, or a list was cut down
};

// Where to run, within `allowed`. A list under --cpus wins over the CPUs of --numa. `root` is the folder that stands
// for "/". Throws UsageError for CPUs or a node that cannot be had.
Placement choose_placement(const Options& options, const CpuSet& allowed, const std::vector<Gpu>& gpus,
                           const std::string& root = "");

}  // namespace trainer::init
