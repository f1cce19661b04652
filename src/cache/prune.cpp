#include "cache/prune.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "base/file_system.h"
#include "system/posix.h"

namespace trainer {
namespace {

struct CacheFile {
  std::time_t used = 0;
  std::int64_t size = 0;
  fs::path path;
};

// A checksum and the ending, or the temporary name of that.
bool is_entry_name(std::string_view name, std::string_view ending) {
  if (name.starts_with('.') && name.ends_with(".tmp")) name = name.substr(1, name.size() - 5);
  return name.find_first_not_of("0123456789abcdef") == 16 && name.substr(16) == ending;
}

bool is_being_written(const fs::path& path) {
  if (path.extension() != ".tmp") return false;
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file && ::flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

std::vector<CacheFile> list_entries(const fs::path& cache) {
  if (!is_present(cache / "cases") && !is_present(cache / "surveys")) {
    throw Error(ExitCode::usage,
                "{}: is not a cache. Name the folder that is the config's data.cache, or a run's output folder.",
                cache);
  }
  std::vector<CacheFile> entries;
  for (const auto& [folder, ending] : {std::pair("cases", ".safetensors"), std::pair("surveys", ".json")}) {
    for (const std::string& name : list_names(cache / folder)) {
      const fs::path path = cache / folder / name;
      struct stat status{};
      if (!is_entry_name(name, ending) || ::stat(path.c_str(), &status) != 0) continue;
      if (!S_ISREG(status.st_mode) || is_being_written(path)) continue;
      entries.push_back({.used = std::max(status.st_atime, status.st_mtime), .size = status.st_size, .path = path});
    }
  }
  return entries;
}

}  // namespace

void note_use(const fs::path& entry) {
  const std::array<timespec, 2> times{{{.tv_sec = 0, .tv_nsec = UTIME_NOW}, {.tv_sec = 0, .tv_nsec = UTIME_OMIT}}};
  ::utimensat(AT_FDCWD, entry.c_str(), times.data(), 0);
}

PruneResult prune_cache(const fs::path& cache, const PruneLimits& limits) {
  std::vector<CacheFile> entries = list_entries(cache);
  std::ranges::sort(entries, {}, &CacheFile::used);
  PruneResult result{.kept_entries = std::ssize(entries)};
  for (const CacheFile& entry : entries) result.kept_bytes += entry.size;
  for (const CacheFile& entry : entries) {
    const bool is_old =
        limits.unused_for && std::chrono::seconds(std::time(nullptr) - entry.used) >= *limits.unused_for;
    if (!is_old && result.kept_bytes <= limits.max_size.value_or(INT64_MAX)) break;
    if (!limits.dry_run) real_file_system().remove_all(entry.path);
    --result.kept_entries;
    ++result.removed_entries;
    result.kept_bytes -= entry.size;
    result.removed_bytes += entry.size;
  }
  return result;
}

}  // namespace trainer
