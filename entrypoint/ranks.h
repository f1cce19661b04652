#pragma once

#include <map>
#include <string>
#include <vector>

#include "entrypoint/placement.h"

namespace trainer::init {

// How one main process differs from the others.
struct RankSetup {
  int rank = 0;
  std::map<std::string, std::string> variables = {};
  Placement placement = {};
};

// One for each of --procs, with torchrun's variables; a single plain one if neither that nor --nodes is set. Call it
// for each start, since a port that was free may no longer be. Throws UsageError.
std::vector<RankSetup> plan_ranks(const Options& options, const std::vector<Gpu>& gpus, const Environment& environment);

}  // namespace trainer::init
