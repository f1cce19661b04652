#include "storage/working_copy.h"

#include "base/checksum.h"
#include "base/read_file.h"
#include "base/retry.h"
#include "checkpoint/directory.h"
#include "checkpoint/journal.h"
#include "checkpoint/manifest.h"
#include "checkpoint/run_results.h"
#include "checkpoint/staging.h"
#include "storage/owned_bucket.h"
#include "system/posix.h"
#include "system/text.h"
#include "telemetry/json_lines.h"

namespace trainer {

namespace {

// How far one side has got: its step, whether it has a model, and whether it can resume from that step.
using Headway = std::tuple<std::int64_t, bool, bool>;

Headway headway_of(const RunFolder& folder, std::int64_t checkpoint_step, bool has_model) {
  std::int64_t step = checkpoint_step;
  if (has_model) {  // people delete a finished run's checkpoints
    const Json summary =
        Json::parse(read_small_file(folder.summary()).value_or(""), nullptr, /*allow_exceptions=*/false);
    step = std::max(step, static_cast<std::int64_t>(number_in(summary, "step").value_or(0)));
  }
  return {step, has_model, step == checkpoint_step};
}

bool has_decisions_of(const RunFolder& folder, const RunFolder& other) {
  const Json own = Journal(no_file_system(), folder.journal()).decisions();
  const Json others = Journal(no_file_system(), other.journal()).decisions();
  return others.size() <= own.size() && std::equal(others.begin(), others.end(), own.begin());
}

std::string run_id_in(const RunFolder& folder) {
  return read_manifest_head(folder.manifest()).value_or(Json::object()).value("run_id", "");
}

}  // namespace

std::vector<std::string> published_names() {
  std::vector<std::string> names;
  for (const RunFile& entry : run_file_table()) {
    if (entry.upload == Upload::also_by_name) names.emplace_back(entry.pattern);
  }
  return names;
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
    : settings_(settings), folder_{settings.output}, files_(files), bucket_(bucket), heartbeat_(heartbeat) {}

void WorkingCopy::require_free_prefix() const {
  const auto refuse = [&](std::string_view name) {
    throw Error(ExitCode::bad_output, "{}: holds {}, but no run. Set remote to an empty prefix.",
                bucket_.address().text(), name);
  };
  for (const std::string& name : published_names()) {
    if (bucket_.has(name)) refuse(name);
  }
  if (!bucket_.list(std::string(objects_prefix)).empty()) refuse(objects_prefix);
}

void WorkingCopy::compare(const RemoteRun& stored, const ReviewRun& review) {
  const RunFolder names;
  if (stored.etag.empty()) require_free_prefix();
  index_ = read_remote_index(bucket_, stored.head);
  needs_fetch_ = false;
  const std::string local_id = run_id_in(folder_);
  const bool has_local_run = !local_id.empty() && has_trained(folder_);
  if (!index_.contains(names.manifest())) return has_local_run ? review(folder_) : void();

  std::vector<std::string> wanted{names.manifest(), names.journal()};
  if (newest_step(index_) == 0) wanted.push_back(names.summary());
  const RemoteCopy copy(bucket_.address(), RemoteCopy::only(wanted), heartbeat_, folder_.root);
  const RunFolder there{copy.path()};
  if (run_id_in(there) == local_id) {
    const std::string noted = read_small_file(folder_.last_commit()).value_or("");
    needs_fetch_ = is_behind(there, std::ranges::count(split(noted, '\n'), stored.head.committed_by) > 0);
  } else {
    // Until a run has weights, there is nothing of it to lose.
    needs_fetch_ = newest_step(folder_) == 0 && !is_present(folder_.model());
    const bool has_weights = newest_step(index_) > 0 || index_.contains(names.model());
    if (!needs_fetch_ && has_weights) {
      throw Error(ExitCode::bad_output,
                  "{} and {} hold different runs. Choose an empty output to resume the one in the bucket, or another "
                  "remote for the one in the folder.",
                  folder_.root, bucket_.address().text());
    }
    const bool has_steps = index_.contains(names.metrics()) && index_.at(names.metrics()).size > 0;
    if (!needs_fetch_ || has_weights || has_steps || has_trained(there)) review(needs_fetch_ ? there : folder_);
  }
  for (const auto& [name, file] : needs_fetch_ ? index_ : RemoteIndex()) {
    if (is_result(name) && name != names.config()) folder_.ledger(files_).require_replaceable(folder_.root / name);
  }
}

bool WorkingCopy::is_behind(const RunFolder& there, bool is_own_commit) const {
  if (!has_decisions_of(folder_, there)) return true;  // another machine has taken the run another way
  const Headway own = headway_of(folder_, newest_step(folder_), is_present(folder_.model()));
  const Headway other = headway_of(there, newest_step(index_), index_.contains(RunFolder().model()));
  // A folder is behind its own commit if files were deleted from it, or if it has just set a checkpoint aside.
  if (is_own_commit) return own < other && !is_present(folder_.checkpoints() / "damaged");
  return own <= other;
}

RemoteIndex WorkingCopy::update(const RemoteHead& head) {
  // The tokens of the leases whose commits the folder has all of: this one's, and the one's before once that is so.
  const auto note_tokens = [&](const std::string& committer) {
    retry_write([&] { write_durably(files_, folder_.last_commit(), head.lease.token + "\n" + committer + "\n"); });
  };
  if (needs_fetch_) {
    note_tokens("");
    fetch();
  }
  note_tokens(head.committed_by);
  return index_;
}

bool WorkingCopy::is_result(const std::string& name) const {
  const RunFile* entry = folder_.entry_for(folder_.root / name);
  return entry != nullptr && entry->kind == FileKind::result;
}

void WorkingCopy::clear() const {
  CheckpointDirectory directory(files_, folder_.checkpoints());
  for (const std::int64_t step : directory.steps()) directory.remove(step);
  for (const fs::path& path : folder_.list_files([](const RunFile& entry) { return entry.upload != Upload::no; })) {
    if (path == folder_.manifest()) continue;  // it marks the folder as a run's until the bucket's replaces it
    is_result(path.lexically_relative(folder_.root)) ? folder_.ledger(files_).remove(path) : files_.remove_all(path);
  }
}

void WorkingCopy::fetch() {
  heartbeat_.enter("fetching the run", settings_.guards.write_deadline);
  log::info("fetching the run from {}", bucket_.address().text());
  const Ledger ledger = folder_.ledger(files_);
  std::optional<fs::path> former_model;
  retry_write([&] {
    if (folder_.owns(folder_.model()))
      former_model = set_aside(files_, folder_.model(), folder_.root / "superseded.safetensors");
    clear();
    make_directories(files_, folder_.ledger_records());
  });

  // The manifest marks the files as a run's, so it comes first.
  const RunFolder names;
  std::vector<std::pair<std::string, RemoteFile>> entries(index_.begin(), index_.end());
  std::ranges::stable_partition(entries, [&](const auto& entry) { return entry.first == names.manifest(); });
  for (const auto& [name, file] : entries) {
    if (name == names.config() && is_present(folder_.config())) continue;  // the user has edited it
    bool is_found = false;
    int parts_reached = 0;  // a try that fails where the last one did is no progress
    retry_request([&] {
      is_found = fetch_file(
          bucket_, file, files_, folder_.root / name,
          [&, parts = 0]() mutable {
            if (++parts > parts_reached) heartbeat_.beat();
            parts_reached = std::max(parts, parts_reached);
          },
          is_result(name) ? &ledger : nullptr);
    });
    if (is_found) continue;
    const std::string cause =
        fmt::format("{}: is the run's {}, and was deleted.", bucket_.address().text(file.object), name);
    if (name == names.manifest() || name == names.journal()) {
      throw Error(ExitCode::bad_data, "{} Restore it, or choose another remote and start from this run with init_from.",
                  cause);
    }
    log::warn("{} The run continues without it.", cause);
    index_.erase(name);
  }
  if (former_model && is_present(folder_.model()) &&
      checksum_of_file(*former_model) == checksum_of_file(folder_.model())) {
    files_.clean_up(*former_model);
  } else if (former_model) {
    log::warn("the run in the bucket has another end than this folder's, whose model is now {}", *former_model);
  }
  // What this machine has staged may come from steps that the run has since taken differently.
  discard_staged(settings_, run_id_in(folder_));
}

}  // namespace trainer
