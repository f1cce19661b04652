#pragma once

#include "checkpoint/run_folder.h"
#include "config/settings.h"
#include "storage/remote_run.h"

namespace trainer {

// Gets a folder with a run's manifest and journal, and throws unless this job may continue that run.
using ReviewRun = std::function<void(const RunFolder&)>;

// The output folder of a run whose home is a bucket, as the run starts: either side may be ahead of the other, or hold
// something else. It keeps the references. Calls throw Error and Stopped.
class WorkingCopy {
 public:
  WorkingCopy(const RunSettings& settings, FileSystem& files, const Bucket& bucket, Heartbeat& heartbeat);

  // Decides which side is to replace the other, and changes neither, so it comes before the lease is taken. Neither may
  // overwrite what belongs to another run or to no run, and `review` sees a run before it is copied to a new place.
  void compare(const RemoteRun& stored, const ReviewRun& review);

  // Fetches the run, unless the folder has all of it. `head` is the one that was compared, with our lease. Returns the
  // commit's files.
  RemoteIndex update(const RemoteHead& head);

 private:
  void require_free_prefix() const;
  bool is_behind(const RunFolder& there, bool is_own_commit) const;
  bool is_result(const std::string& name) const;
  void clear() const;
  void fetch();

  const RunSettings& settings_;
  const RunFolder folder_;
  FileSystem& files_;
  const Bucket& bucket_;
  Heartbeat& heartbeat_;
  RemoteIndex index_;
  bool needs_fetch_ = false;
};

// Beside the objects that the index names, a finished run has these under their own names, for other tools.
std::vector<std::string> published_names();

// Of the newest checkpoint; 0 if there is none.
std::int64_t newest_step(const RunFolder& folder);
std::int64_t newest_step(const RemoteIndex& index);

}  // namespace trainer
