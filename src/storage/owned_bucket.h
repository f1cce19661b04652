#pragma once

#include <thread>

#include "base/obstacle.h"
#include "checkpoint/run_folder.h"
#include "storage/remote_run.h"
#include "system/posix.h"

namespace trainer {

// A run's place in a bucket while this process owns it. The lease and the commit are one object, which is written only
// if its ETag is unchanged, so the server itself refuses a former owner. All other objects have the fencing number in
// their names, and are never overwritten. Any thread may call it.
class OwnedBucket {
 public:
  // Waits for the lease. `lock_scope` is that of the folder's lock, if this process has it. `review` sees what is
  // stored before the lease is taken, and may throw. Throws Error and Stopped.
  OwnedBucket(const Bucket& bucket, RunFolder folder, LeaseTerms terms, const std::string& lock_scope,
              const std::function<void(const RemoteRun&)>& review);

  RemoteHead head() const;

  // A name for one version of a file, which no other process or version has.
  std::string new_object_name(const std::string& file);

  // The fencing number in such a name.
  static std::optional<std::int64_t> fence_of(std::string_view object);

  // These throw Error. A commit that throws may still have happened.
  void commit(const std::string& index);
  void release();

 private:
  void take(const std::function<void(const RemoteRun&)>& review);
  void probe_conditions();
  void write_head(const std::function<void(RemoteHead&)>& change);
  void renew();

  const Bucket& bucket_;
  const RunFolder folder_;
  const LeaseTerms terms_;
  const std::optional<std::string> former_status_ = read_small_file(folder_.status());  // never uploaded
  Lease first_lease_;
  std::atomic<std::int64_t> objects_ = 0;
  std::mutex writing_;
  mutable std::mutex mutex_;
  RemoteRun run_;  // as last written
  Obstacle obstacle_;
  std::jthread renewer_;
};

}  // namespace trainer
