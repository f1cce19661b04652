#include "storage/mirror.h"

#include <fcntl.h>
#include <pthread.h>

#include <ranges>
#include <set>

#include "base/log.h"
#include "base/read_file.h"
#include "base/safetensors.h"
#include "checkpoint/directory.h"

namespace trainer {
namespace {

// Logs are uploaded whole, so they wait this long for a checkpoint to go with.
constexpr Duration longest_commit_gap = std::chrono::minutes(10);

}  // namespace

Mirror::Mirror(const RunSettings& settings, OwnedFolder& files, const LeaseTerms& terms, const ReviewRun& review)
    : settings_(settings),
      folder_{settings.output},
      files_(files),
      heartbeat_(terms.heartbeat),
      bucket_(S3Address(settings.remote.value(), "remote")) {
  heartbeat_.enter("opening the bucket", settings.guards.write_deadline);
  WorkingCopy copy(settings_, files, bucket_, heartbeat_);
  owner_.emplace(bucket_, folder_, terms, files.lock_scope(), [&](const RemoteRun& stored) {
    copy.compare(stored, [&](const RunFolder& run) {
      review(run);
      heartbeat_.enter("opening the bucket", settings.guards.write_deadline);
    });
  });
  uploaded_ = committed_ = copy.update(owner_->head());
  committed_step_ = newest_step(committed_);
  uploader_ = std::jthread([this](const std::stop_token& stop) { upload_until_stopped(stop); });
}

std::int64_t Mirror::request_commit() {
  const std::scoped_lock lock(mutex_);
  changed_.notify_all();
  return ++requests_;
}

bool Mirror::wait_for_commit(std::int64_t request, Duration patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return requests_done_ >= request; });
}

std::optional<std::string> Mirror::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void Mirror::upload_until_stopped(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  ::pthread_setname_np(::pthread_self(), "uploader");
  Clock::time_point last_commit;
  std::int64_t seen_step = -1;
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    changed_.wait_for(lock, stop, std::chrono::seconds(1), [&] { return requests_ > requests_done_ && !failure_; });
    const std::int64_t requests = requests_;
    const bool is_due = requests > requests_done_ || failure_ || Clock::now() - last_commit > longest_commit_gap;
    lock.unlock();
    std::optional<std::string> failure;
    try {
      if (const std::int64_t step = newest_step(folder_); is_due || step != seen_step) {
        commit_folder();
        std::tie(seen_step, last_commit) = std::pair(step, Clock::now());
      }
    } catch (const std::exception& error) {
      failure = error.what();
      is_rejected_ = dynamic_cast<const RejectedRequest*>(&error) != nullptr;
    }
    note_outcome(failure);
    lock.lock();
    failure_ = failure;
    if (!failure) requests_done_ = requests;
    changed_.notify_all();
  }
}

void Mirror::note_outcome(const std::optional<std::string>& failure) {
  Events* events = events_;
  if (!failure) {
    if (!obstacle_.clear()) return;
    log::info("the bucket has caught up to step {}", committed_step());
    if (events != nullptr) events->record("upload_recovered", {{"uploaded_step", committed_step()}});
    return;
  }
  const std::string lag =
      fmt::format("{} The upload is retried. The bucket is at step {}.", *failure, committed_step());
  if (obstacle_.set(lag)) return;
  log::warn("{}", lag);
  if (events != nullptr) events->record("upload_failed", {{"uploaded_step", committed_step()}, {"cause", *failure}});
}

// The run keeps writing meanwhile. A model or a checkpoint relies only on what was written before it, so they are taken
// first, and the commit is then whole whenever the other files are read.
void Mirror::commit_folder() {
  const CheckpointDirectory directory(files_, folder_.checkpoints());
  RemoteIndex index;
  add(index, folder_.model());
  std::int64_t newest = 0;
  for (bool is_taken = false; !is_taken;) {  // it may be pruned before it is open
    newest = newest_step(folder_);
    if (newest > 0) add(index, directory.file(newest));
    is_taken = newest == newest_step(folder_) || newest_step(index) > 0;
  }
  // Earlier ones stay, to fall back on. Those that the bucket never got are not worth the delay.
  int kept = newest_step(index) > 0 ? 1 : 0;
  for (const auto& [name, file] : std::views::reverse(committed_)) {
    const auto step = checkpoint_step_of(name);
    if (!step || step > newest || index.contains(name)) continue;
    if (kept++ < settings_.checkpoint.keep || is_present(folder_.root / name)) index.emplace(name, file);
  }
  for (const fs::path& path : folder_.list_files([](const RunFile& entry) { return entry.upload != Upload::no; })) {
    if (path != folder_.model() && !checkpoint_step_of(path.lexically_relative(folder_.root))) add(index, path);
  }
  if (newest_step(folder_) < newest)
    throw IoError(folder_.checkpoints(), "upload a checkpoint that the run went back from", EAGAIN);

  const std::string name = owner_->new_object_name("index.json");
  bucket_.put(name, encode_index(index));
  owner_->commit(name);
  uploaded_ = committed_ = std::move(index);
  const std::int64_t step = newest_step(committed_);
  if (Events* events = events_; committed_step_.exchange(step) != step && events != nullptr)
    events->record("uploaded", {{"step", step}});
  publish_results();
  parts_reached_.clear();
  try {
    remove_unlisted();
  } catch (const Error& error) {
    if (!std::exchange(cannot_delete_, true))
      log::warn("{} The run is saved, but its old checkpoints stay in the bucket.", error.what());
  }
}

void Mirror::upload(const std::string& name, const std::string& object, int file, std::int64_t size) {
  bucket_.upload(object, file, size, [&, parts = 0]() mutable {
    ++uploaded_parts_;
    if (++parts > parts_reached_[name]) {
      parts_reached_[name] = parts;
      ++new_parts_;
    }
  });
}

// Leaves out a file that is gone. For one that is damaged or is not the run's, the last good version stays.
void Mirror::add(RemoteIndex& index, const fs::path& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno == ENOENT) return;
  if (!file) throw IoError(path, "read", errno);
  const MappedFile mapped(file.get(), path);
  const FileStamp& stamp = mapped.stamp();
  const std::string name = path.lexically_relative(folder_.root);
  const auto known = uploaded_.find(name);
  if (known == uploaded_.end() || known->second.size != stamp.size || known->second.modified_ns != stamp.modified_ns) {
    const auto keep_committed = [&] {
      if (committed_.contains(name)) index[name] = committed_.at(name);
    };
    if (!folder_.owns(path)) return keep_committed();
    try {
      if (path.extension() == ".safetensors") {
        mapped.prefault();
        decode_tensors(mapped.bytes(), path, Verify::always);
      }
    } catch (const BadFile& error) {
      log::warn("{} It is not uploaded.", error.what());
      return keep_committed();
    }
    const std::string object = owner_->new_object_name(name);
    upload(name, object, file.get(), stamp.size);
    std::error_code ignored;
    const bool is_private = (fs::status(path, ignored).permissions() & fs::perms::others_read) == fs::perms::none;
    uploaded_[name] = {.object = object,
                       .size = stamp.size,
                       .modified_ns = stamp.modified_ns,
                       .is_private = is_private && name.starts_with(RunFolder().validation().native())};
  }
  index[name] = uploaded_.at(name);
}

void Mirror::publish_results() {
  const auto model = committed_.find(RunFolder().model());
  if (model == committed_.end() || model->second.object == published_model_) return;
  for (const std::string& name : published_names()) {
    if (!committed_.contains(name) || !folder_.owns(folder_.root / name)) continue;
    const UniqueFd file = open_to_read(folder_.root / name);
    upload(name, name, file.get(), MappedFile(file.get(), name).stamp().size);
  }
  published_model_ = model->second.object;
}

// A later owner starts from a commit of ours, and adds only objects with a higher number, so it needs none of these.
void Mirror::remove_unlisted() {
  const RemoteHead head = owner_->head();
  std::set<std::string> listed{head.index};
  for (const auto& [name, file] : committed_) listed.insert(file.object);
  for (const std::string& object : bucket_.list(std::string(objects_prefix))) {
    const auto fence = OwnedBucket::fence_of(object);
    if (fence && fence <= head.lease.fence && !listed.contains(object)) bucket_.remove(object);
  }
}

}  // namespace trainer
