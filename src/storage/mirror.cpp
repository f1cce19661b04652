#include "storage/mirror.h"

#include <fcntl.h>
#include <pthread.h>

#include <ranges>
#include <set>

#include "base/read_file.h"
#include "base/retry.h"
#include "base/safetensors.h"
#include "checkpoint/directory.h"
#include "checkpoint/manifest.h"
#include "checkpoint/staging.h"
#include "system/posix.h"
#include "system/text.h"
#include "telemetry/bounded_log.h"

namespace trainer {
namespace {

// Logs are uploaded whole, so they wait this long for a checkpoint to go with.
constexpr Duration longest_commit_gap = std::chrono::minutes(10);

// Beside the objects that the index names, a finished run has these under their own names, for other tools.
std::vector<fs::path> result_files(const RunFolder& folder) {
  return {folder.config(), folder.summary(), folder.script(), folder.best_model(), folder.model()};
}

// The run's files, apart from its checkpoints and its model. Hidden ones are temporary, or concern this machine alone.
std::vector<fs::path> other_files(const RunFolder& folder) {
  std::vector<fs::path> files;
  std::vector<fs::path> pending{folder.config(),
                                folder.journal(),
                                folder.metrics(),
                                folder.events(),
                                folder.timings(),
                                folder.monitor(),
                                older_half(folder.monitor()),
                                folder.log(),
                                older_half(folder.log()),
                                folder.last_exit(),
                                folder.tensorboard(),
                                folder.best_model(),
                                folder.script(),
                                folder.validation()};
  while (!pending.empty()) {
    const fs::path path = std::move(pending.back());
    pending.pop_back();
    std::error_code error;
    if (fs::is_directory(path, error)) std::ranges::copy(list_folder(path), std::back_inserter(pending));
    if (fs::is_regular_file(path, error)) files.push_back(path);
    if (error && is_present(path)) throw IoError(path, "look it up", error.value());
  }
  if (is_present(folder.manifest())) files.push_back(folder.manifest());  // last, since the run writes it first
  return files;
}

// The tokens of the leases that were taken from this folder, and whose commits it therefore has.
std::vector<std::string> read_tokens(const RunFolder& folder) {
  const std::string text = read_small_file(folder.remote_tokens()).value_or("");
  const auto lines = split(text, '\n');
  return {lines.begin(), lines.end()};
}

std::vector<std::int64_t> checkpoint_steps(const RemoteIndex& index) {
  std::vector<std::int64_t> steps;
  for (const auto& [name, file] : index) {
    if (const auto step = checkpoint_step_of(name)) steps.push_back(*step);
  }
  return steps;
}

}  // namespace

Mirror::Mirror(const RunSettings& settings, FileSystem& files, const LeaseTerms& terms)
    : settings_(settings),
      folder_{settings.output},
      files_(files),
      heartbeat_(terms.heartbeat),
      bucket_(S3Address(settings.remote.value(), "remote")) {
  heartbeat_.enter("opening the bucket", settings.guards.write_deadline);
  const std::vector<std::string> tokens = read_tokens(folder_);
  owner_.emplace(bucket_, folder_, terms, tokens, [&](const RemoteRun& stored) { review(stored, tokens); });
  const RemoteHead head = owner_->head();
  const bool is_current = head.index.empty() || std::ranges::count(tokens, head.committed_by) > 0;
  // The lease's token is noted at once, so that a restart need not wait for it, but it counts for no commit yet.
  const auto note_tokens = [&](const std::string& committer) {
    retry_write([&] { write_durably(files_, folder_.remote_tokens(), head.lease.token + "\n" + committer + "\n"); });
  };
  note_tokens(is_current ? head.committed_by : "");
  retry_request([&] { uploaded_ = committed_ = read_remote_index(bucket_, head); });
  if (const auto steps = checkpoint_steps(committed_); !steps.empty()) committed_step_ = steps.back();
  if (!is_current) {
    fetch();
    note_tokens(head.committed_by);
  }
  uploader_ = std::jthread([this](const std::stop_token& stop) { upload_until_stopped(stop); });
}

// Neither side may overwrite what belongs to something else.
void Mirror::review(const RemoteRun& stored, const std::vector<std::string>& tokens) const {
  const std::string address = bucket_.address().text();
  if (stored.etag.empty()) {
    std::vector<fs::path> names = result_files({});
    names.emplace_back(objects_prefix);
    for (const fs::path& name : names) {
      if (bucket_.list(name).empty()) continue;
      throw Error(ExitCode::bad_output, "{}: holds {}, but no run. Set remote to an empty prefix.", address, name);
    }
  }
  if (stored.head.index.empty() || std::ranges::count(tokens, stored.head.committed_by) > 0) return;
  const auto local = read_manifest_head(folder_.manifest());
  if (!local || (newest_local_step() == 0 && !is_present(folder_.model()))) return;
  const RemoteCopy copy(bucket_.address(), RemoteCopy::only({RunFolder().manifest()}), heartbeat_);
  const auto remote = read_manifest_head(RunFolder{copy.path()}.manifest());
  if (remote && remote->at("run_id") == local->at("run_id")) return;
  throw Error(
      ExitCode::bad_output,
      "{} and {} hold different runs. Choose an empty output to resume the one in the bucket, or another remote "
      "for the one in the folder.",
      folder_.root, address);
}

void Mirror::fetch() {
  heartbeat_.enter("fetching the run", settings_.guards.write_deadline);
  log::info("fetching the run from {}", bucket_.address().text());
  // What this machine has may come from steps that the run has since taken differently.
  retry_request([&] {
    for (const fs::path& path : {folder_.model(), folder_.checkpoints(), folder_.validation()}) files_.remove_all(path);
    for (const fs::path& path : other_files(folder_)) files_.remove_all(path);
  });
  // The manifest marks the files as a run's, so it comes first.
  std::vector<std::pair<std::string, RemoteFile>> entries(committed_.begin(), committed_.end());
  std::ranges::stable_partition(entries, [](const auto& entry) { return entry.first == RunFolder().manifest(); });
  for (const auto& [name, file] : entries) {
    retry_request([&] { fetch_file(bucket_, file, files_, folder_.root / name, heartbeat_); });
  }
  if (const auto manifest = read_manifest_head(folder_.manifest())) discard_staged(settings_, manifest->at("run_id"));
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

std::int64_t Mirror::newest_local_step() const {
  const auto steps = CheckpointDirectory(files_, folder_.checkpoints()).steps();
  return steps.empty() ? 0 : steps.back();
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
      if (const std::int64_t step = newest_local_step(); is_due || step != seen_step) {
        commit_folder();
        std::tie(seen_step, last_commit) = std::pair(step, Clock::now());
      }
    } catch (const std::exception& error) {
      failure = error.what();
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
    newest = newest_local_step();
    if (newest > 0) add(index, directory.file(newest));
    is_taken = newest == newest_local_step() || !checkpoint_steps(index).empty();
  }
  // Earlier ones stay, to fall back on. Those that the bucket never got are not worth the delay.
  for (const auto& [name, file] : std::views::reverse(committed_)) {
    const auto step = checkpoint_step_of(name);
    if (step && step <= newest && std::ssize(checkpoint_steps(index)) < settings_.checkpoint.keep)
      index.emplace(name, file);
  }
  for (const fs::path& path : other_files(folder_)) add(index, path);
  if (newest_local_step() < newest)
    throw IoError(folder_.checkpoints(), "upload a checkpoint that the run went back from", EAGAIN);

  const std::string name = owner_->new_object_name("index.json");
  bucket_.put(name, encode_index(index));
  owner_->commit(name);
  uploaded_ = committed_ = std::move(index);
  const auto steps = checkpoint_steps(committed_);
  const std::int64_t step = steps.empty() ? 0 : steps.back();
  if (Events* events = events_; committed_step_.exchange(step) != step && events != nullptr)
    events->record("uploaded", {{"step", step}});
  publish_results();
  remove_unlisted();
}

// Leaves out a file that is gone.
void Mirror::add(RemoteIndex& index, const fs::path& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file && errno == ENOENT) return;
  if (!file) throw IoError(path, "read", errno);
  const MappedFile mapped(file.get(), path);
  const FileStamp& stamp = mapped.stamp();
  const std::string name = path.lexically_relative(folder_.root);
  const auto known = uploaded_.find(name);
  if (known == uploaded_.end() || known->second.size != stamp.size || known->second.modified_ns != stamp.modified_ns) {
    try {
      if (path.extension() == ".safetensors") {
        mapped.prefault();
        decode_tensors(mapped.bytes(), path, Verify::always);
      }
    } catch (const BadFile& error) {
      log::warn("{} It is not uploaded.", error.what());
      if (committed_.contains(name)) index[name] = committed_.at(name);
      return;
    }
    const std::string object = owner_->new_object_name(name);
    bucket_.upload(object, file.get(), stamp.size, [&] { ++uploaded_parts_; });
    uploaded_[name] = {.object = object, .size = stamp.size, .modified_ns = stamp.modified_ns};
  }
  index[name] = uploaded_.at(name);
}

void Mirror::publish_results() {
  const auto model = committed_.find(RunFolder().model());
  if (model == committed_.end() || model->second.object == published_model_) return;
  for (const fs::path& name : result_files({})) {
    if (!committed_.contains(name)) continue;
    const UniqueFd file = open_to_read(folder_.root / name);
    bucket_.upload(name, file.get(), MappedFile(file.get(), name).stamp().size, [&] { ++uploaded_parts_; });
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
