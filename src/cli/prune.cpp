#include "cli/commands.h"
#include "cli/print.h"

namespace trainer {

void prune_command(const fs::path& folder, const PruneLimits& limits) {
  if (!limits.unused_for && !limits.max_size) {
    throw Error(ExitCode::usage,
                "say what to remove, with --unused-for, --max-size or both. See trainer prune --help.");
  }
  const fs::path inside = RunFolder{folder}.default_cache();
  const PruneResult result = prune_cache(is_present(inside) ? inside : folder, limits);
  print(fmt::format("{} {} entries ({}), and {} {} ({}).\n", limits.dry_run ? "Would remove" : "Removed",
                    result.removed_entries, format_size(result.removed_bytes), limits.dry_run ? "keep" : "kept",
                    result.kept_entries, format_size(result.kept_bytes)));
}

}  // namespace trainer
