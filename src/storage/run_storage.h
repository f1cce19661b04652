#pragma once

#include "storage/mirror.h"
#include "storage/owned_folder.h"

namespace trainer {

// Where a run's state is kept, while this process owns it: the output folder and, with `remote`, a bucket.
class RunStorage {
 public:
  // Takes the folder. Throws Error and Stopped.
  RunStorage(const RunSettings& settings, LeaseTerms terms);

  // Takes the bucket, if the run has one, and brings the folder up to date from it. Throws Error and Stopped.
  void open_remote(const ReviewRun& review);

  // All writes to the run's folder go through it.
  FileSystem& files() { return folder_; }

  bool has_remote() const { return mirror_ != nullptr; }
  void report_to(Events& events);

  // Returns once the bucket has all that the folder has. A slow bucket is waited for. So is a failing one, unless the
  // process is `leaving` or is asked to, and then it throws Error.
  void wait_until_uploaded(bool leaving);

  // Uploads the last log lines if that is quick, and releases the leases.
  void close();

  // How long close() can take.
  Duration closing_time() const;

 private:
  const RunSettings settings_;
  const LeaseTerms terms_;
  OwnedFolder folder_;
  std::atomic<Mirror*> mirror_ = nullptr;  // it is never destroyed, since its threads may be stuck in a request
};

}  // namespace trainer
