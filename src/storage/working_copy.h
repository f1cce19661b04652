#pragma once

#include "checkpoint/run_folder.h"
#include "config/settings.h"
#include "storage/remote_run.h"

namespace trainer {

// The output folder of a run whose home is a bucket, as the run starts: either side may be ahead of the other, or hold
// something else. It keeps the references. Calls throw Error and Stopped.
class WorkingCopy {
 public:
  WorkingCopy(const RunSettings& settings, FileSystem& files, const Bucket& bucket, Heartbeat& heartbeat);

  // Of the leases that were last taken from this folder.
  const std::vector<std::string>& tokens() const { return tokens_; }

  // Neither side may overwrite what belongs to another run, or to no run.
  void refuse_conflict(const RemoteRun& stored) const;

  // Fetches the run, unless the folder has all of it. The lease in `head` must be ours. Returns the commit's files.
  RemoteIndex update(const RemoteHead& head) const;

 private:
  bool needs_fetch(const RemoteIndex& index, bool is_own_commit) const;
  bool has_buckets_decisions() const;
  void clear(const RemoteIndex& index) const;
  void fetch(RemoteIndex& index) const;

  const RunSettings& settings_;
  const RunFolder folder_;
  FileSystem& files_;
  const Bucket& bucket_;
  Heartbeat& heartbeat_;
  std::vector<std::string> tokens_;
};

// Beside the objects that the index names, a finished run has these under their own names, for other tools.
std::vector<fs::path> result_files(const RunFolder& folder);

// The run's files, apart from its checkpoints and its model. Hidden ones are temporary, or concern this machine alone.
std::vector<fs::path> other_files(const RunFolder& folder);

// Of the newest checkpoint; 0 if there is none.
std::int64_t newest_step(const RunFolder& folder);
std::int64_t newest_step(const RemoteIndex& index);

}  // namespace trainer
