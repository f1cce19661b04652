#include "storage/working_copy.h"

#include "base/read_file.h"
#include "base/retry.h"
#include "checkpoint/directory.h"
#include "checkpoint/journal.h"
#include "checkpoint/manifest.h"
#include "checkpoint/staging.h"
#include "storage/owned_bucket.h"
#include "system/posix.h"
#include "system/text.h"
#include "telemetry/bounded_log.h"

namespace trainer {

std::vector<fs::path> result_files(const RunFolder& folder) {
  return {folder.config(), folder.summary(), folder.script(), folder.best_model(), folder.model()};
}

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

std::int64_t newest_step(const RunFolder& folder) {
  const auto steps = CheckpointDirectory(no_file_system(), folder.checkpoints()).steps();
  return steps.empty() ? 0 : steps.back();
}

std::int64_t newest_step(const RemoteIndex& index) {
  std::int64_t newest = 0;
  for (const auto& [name, file] : index) newest = std::max(newest, checkpoint_step_of(name).value_or(0));
  return newest;
}

WorkingCopy::WorkingCopy(const RunSettings& settings, FileSystem& files, const Bucket& bucket, Heartbeat& heartbeat)
    : settings_(settings), folder_{settings.output}, files_(files), bucket_(bucket), heartbeat_(heartbeat) {
  const std::string text = read_small_file(folder_.remote_tokens()).value_or("");
  for (const std::string_view token : split(text, '\n')) tokens_.emplace_back(token);
}

void WorkingCopy::refuse_conflict(const RemoteRun& stored) const {
  const std::string address = bucket_.address().text();
  if (stored.etag.empty()) {
    std::vector<fs::path> names = result_files({});
    names.emplace_back(objects_prefix);
    for (const fs::path& name : names) {
      if (bucket_.list(name).empty()) continue;
      throw Error(ExitCode::bad_output, "{}: holds {}, but no run. Set remote to an empty prefix.", address, name);
    }
    return;
  }
  // Until a run has a checkpoint, there is nothing of it to lose.
  if (newest_step(folder_) == 0 && !is_present(folder_.model())) return;
  const auto manifest_if_trained = [](const RemoteIndex& index) {
    return newest_step(index) > 0 ? std::vector<std::string>{RunFolder().manifest()} : std::vector<std::string>();
  };
  const RemoteCopy copy(bucket_.address(), manifest_if_trained, heartbeat_, folder_.root);
  const auto remote = read_manifest_head(RunFolder{copy.path()}.manifest());
  const auto local = read_manifest_head(folder_.manifest());
  if (!remote || !local || remote->at("run_id") == local->at("run_id")) return;
  throw Error(
      ExitCode::bad_output,
      "{} and {} hold different runs. Choose an empty output to resume the one in the bucket, or another remote "
      "for the one in the folder.",
      folder_.root, address);
}

RemoteIndex WorkingCopy::update(const RemoteHead& head) const {
  // The lease's token is noted at once, so that a restart need not wait for that lease. The committer's is noted only
  // while the folder has all of its commit.
  const auto note_tokens = [&](const std::string& committer) {
    retry_write([&] { write_durably(files_, folder_.remote_tokens(), head.lease.token + "\n" + committer + "\n"); });
  };
  const bool is_own_commit = std::ranges::count(tokens_, head.committed_by) > 0;
  note_tokens(is_own_commit ? head.committed_by : "");
  RemoteIndex index;
  bool is_outdated = false;
  retry_request([&] {
    index = read_remote_index(bucket_, head);
    is_outdated = needs_fetch(index, is_own_commit);
  });
  if (is_outdated) {
    note_tokens("");
    fetch(index);
  }
  if (is_outdated || !is_own_commit) note_tokens(head.committed_by);
  return index;
}

bool WorkingCopy::needs_fetch(const RemoteIndex& index, bool is_own_commit) const {
  const RunFolder names;
  if (!index.contains(names.manifest())) return false;
  if (!is_present(folder_.manifest())) return true;
  const std::pair here(newest_step(folder_), is_present(folder_.model()));
  const std::pair there(newest_step(index), index.contains(names.model()));
  // A folder is behind its own commit if files were deleted from it, or if it has just set a checkpoint aside.
  if (is_own_commit) return here < there && !is_present(folder_.checkpoints() / "damaged");
  // Another machine may have had the run for a moment, while this one had work that it could not upload.
  return here <= there || !has_buckets_decisions();
}

bool WorkingCopy::has_buckets_decisions() const {
  const RemoteCopy copy(bucket_.address(), RemoteCopy::only({RunFolder().journal()}), heartbeat_, folder_.root);
  const Json there = Journal(no_file_system(), RunFolder{copy.path()}.journal()).decisions();
  const Json here = Journal(no_file_system(), folder_.journal()).decisions();
  return there.size() <= here.size() && std::equal(there.begin(), there.end(), here.begin());
}

void WorkingCopy::clear(const RemoteIndex& index) const {
  if (!is_present(folder_.manifest())) return;  // whatever is there is not the run's
  if (is_present(folder_.model()) && !index.contains(RunFolder().model())) {
    const fs::path aside = folder_.root / "superseded.safetensors";
    files_.rename(folder_.model(), aside);
    log::warn("the run in the bucket has gone another way than this folder's, whose model is now {}", aside);
  }
  for (const fs::path& path : {folder_.model(), folder_.checkpoints(), folder_.validation()}) files_.remove_all(path);
  for (const fs::path& path : other_files(folder_)) files_.remove_all(path);
}

void WorkingCopy::fetch(RemoteIndex& index) const {
  heartbeat_.enter("fetching the run", settings_.guards.write_deadline);
  log::info("fetching the run from {}", bucket_.address().text());
  retry_write([&] { clear(index); });
  // The manifest marks the files as a run's, so it comes first.
  const RunFolder names;
  std::vector<std::pair<std::string, RemoteFile>> entries(index.begin(), index.end());
  std::ranges::stable_partition(entries, [&](const auto& entry) { return entry.first == names.manifest(); });
  for (const auto& [name, file] : entries) {
    bool is_found = false;
    int parts_reached = 0;  // a try that fails where the last one did is no progress
    retry_request([&] {
      is_found = fetch_file(bucket_, file, files_, folder_.root / name, [&, parts = 0]() mutable {
        if (++parts > parts_reached) heartbeat_.beat();
        parts_reached = std::max(parts, parts_reached);
      });
    });
    if (is_found) continue;
    const std::string cause =
        fmt::format("{}: is the run's {}, and was deleted.", bucket_.address().text(file.object), name);
    if (name == names.manifest() || name == names.journal()) {
      throw Error(ExitCode::bad_data, "{} Restore it, or choose another remote and start from this run with init_from.",
                  cause);
    }
    log::warn("{} The run continues without it.", cause);
    index.erase(name);
  }
  // What this machine has staged may come from steps that the run has since taken differently.
  discard_staged(settings_, read_manifest_head(folder_.manifest()).value().at("run_id"));
}

}  // namespace trainer
