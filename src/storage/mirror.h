#pragma once

#include <condition_variable>

#include "config/settings.h"
#include "storage/owned_bucket.h"
#include "storage/owned_folder.h"
#include "storage/working_copy.h"
#include "telemetry/events.h"

namespace trainer {

// Makes a bucket the durable home of a run, and its output folder a working copy. A thread of its own uploads each new
// checkpoint, along with whatever else has changed, and commits them together. Training never waits for it.
class Mirror {
 public:
  // Takes the bucket's lease, and fetches the run unless the folder already has its latest commit. The folder must be
  // owned. Throws Error and Stopped.
  Mirror(const RunSettings& settings, OwnedFolder& files, const LeaseTerms& terms, const ReviewRun& review);

  // From here on, failures and commits are recorded there. It must outlive this.
  void report_to(Events& events) { events_ = &events; }

  // Asks for a commit of all that the folder holds now, and returns a number to wait for.
  std::int64_t request_commit();
  bool wait_for_commit(std::int64_t request, Duration patience);

  // Why the last try to commit failed, if it did.
  std::optional<std::string> failure() const;

  // Whether that was a RejectedRequest, which is no use waiting for.
  bool is_rejected() const { return is_rejected_; }
  std::int64_t committed_step() const { return committed_step_; }

  // How many parts were sent, and how many of those got further into their file than any earlier try.
  std::int64_t uploaded_parts() const { return uploaded_parts_; }
  std::int64_t new_parts() const { return new_parts_; }

  // Lets the next process start at once, on any machine. Throws Error.
  void release() { owner_->release(); }

 private:
  void upload_until_stopped(const std::stop_token& stop);
  void commit_folder();
  void add(RemoteIndex& index, const fs::path& path);
  void upload(const std::string& name, const std::string& object, int file, std::int64_t size);
  void remove_unlisted();
  void publish_results();
  void note_outcome(const std::optional<std::string>& failure);

  const RunSettings settings_;
  const RunFolder folder_;
  FileSystem& files_;
  Heartbeat& heartbeat_;
  const Bucket bucket_;
  std::optional<OwnedBucket> owner_;
  std::atomic<Events*> events_ = nullptr;
  std::atomic<bool> is_rejected_ = false;
  std::atomic<std::int64_t> committed_step_ = 0;
  std::atomic<std::int64_t> uploaded_parts_ = 0;
  std::atomic<std::int64_t> new_parts_ = 0;

  // Only the uploading thread uses these.
  RemoteIndex committed_;
  RemoteIndex uploaded_;                      // which a try that failed need not upload again
  std::map<std::string, int> parts_reached_;  // in each file, since the last commit
  std::string published_model_;
  bool cannot_delete_ = false;
  Obstacle obstacle_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::int64_t requests_ = 0;
  std::int64_t requests_done_ = 0;
  std::optional<std::string> failure_;
  std::jthread uploader_;
};

}  // namespace trainer
