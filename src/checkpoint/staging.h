#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/directory.h"
#include "config/settings.h"
#include "system/notify.h"

namespace trainer {

// Holds the newest checkpoint in memory that outlives the process, until it is durable: on a tmpfs, or, if that has
// no room, in a memfd that the init keeps. Losing it costs only the steps since the durable one, so nothing here
// throws. Any thread may call it.
class Staging {
 public:
  // `parent` may be shared with other runs. Clears what deleted runs left there.
  Staging(const fs::path& parent, const fs::path& output, const std::string& run_id);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  // Where each staged step can be read.
  std::map<std::int64_t, fs::path> files() const;

  // Replaces what is staged. Returns "tmpfs", "memfd", or "nowhere" if neither would take it.
  std::string_view put(std::int64_t step, Bytes file);

  void discard(std::int64_t first_step, std::int64_t last_step);

 private:
  bool put_on_tmpfs(std::int64_t step, Bytes file);
  bool put_in_memfd(std::int64_t step, Bytes file);
  void discard_locked(std::int64_t first_step, std::int64_t last_step);
  void forget_memfd(const std::string& name) const;
  std::vector<std::int64_t> steps_on_tmpfs() const;
  std::string memfd_name(std::int64_t step) const;

  const Notifier notifier_;
  const fs::path output_;
  const std::string name_;
  const fs::path folder_;
  mutable std::mutex mutex_;
  CheckpointDirectory directory_;
  UniqueFd folder_lock_;
  std::map<std::int64_t, UniqueFd> memfds_;
};

// None if checkpoint.staging is off.
std::optional<fs::path> staging_parent(const CheckpointConfig& config);

// Drops whatever this machine has staged for the run.
void discard_staged(const RunSettings& settings, const std::string& run_id);

}  // namespace trainer
