#pragma once

#include <cstdint>
#include <optional>

#include "base/error.h"
#include "system/units.h"

// Keeping a cache folder within bounds. Any entry may go at any time, since a run that misses one makes it again.
namespace trainer {

// Marks an entry as used now. It does nothing where that is not permitted.
void note_use(const fs::path& entry);

struct PruneLimits {
  std::optional<Duration> unused_for;
  std::optional<std::int64_t> max_size;
  bool dry_run = false;
};

struct PruneResult {
  std::int64_t removed_entries = 0;
  std::int64_t removed_bytes = 0;
  std::int64_t kept_entries = 0;
  std::int64_t kept_bytes = 0;
};

// Removes the least recently used entries until the rest are within the limits. It leaves every file alone whose name
// is not one of ours. Throws Error.
PruneResult prune_cache(const fs::path& cache, const PruneLimits& limits);

}  // namespace trainer
