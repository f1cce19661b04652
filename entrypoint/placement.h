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

// For each of `procs` ranks, within what choose_placement() left `allowed`. With `auto`, rank N goes next to GPU N.
// Ranks that would have the same CPUs divide them. Nothing is pinned unless a flag asked for that.
std::vector<Placement> share_out(const Options& options, int procs, const CpuSet& allowed, const std::vector<Gpu>& gpus,
                                 const std::string& root = "");

// Applies it to this process. Returns what was not permitted.
struct Refusals {
  bool cpus = false;
  bool node = false;
};
Refusals move_to(const Placement& placement);

}  // namespace trainer::init
