#include "checkpoint/store.h"

#include <algorithm>
#include <array>

#include "base/retry.h"
#include "checkpoint/model_file.h"
#include "system/text.h"
#include "telemetry/json_lines.h"

namespace trainer {
namespace {

struct Candidate {
  std::int64_t step;
  bool durable;
  fs::path path;

  auto operator<=>(const Candidate&) const = default;
};

}  // namespace

CheckpointStore::CheckpointStore(FileSystem& files, const RunFolder& folder, std::string run_id,
                                 CheckpointConfig config, Events& events, std::function<void(std::int64_t)> on_stored)
    : files_(files),
      folder_(folder),
      run_id_(std::move(run_id)),
      config_(std::move(config)),
      events_(events),
      on_stored_(std::move(on_stored)),
      directory_(files, folder.checkpoints()) {
  if (const auto parent = staging_parent(config_)) staging_.emplace(*parent, folder.root, run_id_);
}

std::optional<Checkpoint> CheckpointStore::recover(const Journal& journal) {
  const std::scoped_lock lock(directory_mutex_);
  std::vector<Candidate> candidates;
  for (const auto step : retry_read([&] { return directory_.steps(); }))
    candidates.emplace_back(step, true, directory_.file(step));
  if (staging_) {
    for (const auto& [step, path] : staging_->files()) candidates.emplace_back(step, false, path);
  }
  std::ranges::sort(candidates, std::greater());

  std::optional<Checkpoint> found;
  bool found_durable = false;
  std::vector<std::string> faults;
  std::vector<std::pair<std::int64_t, bool>> passed_over;  // durable steps, and whether each is damaged
  ExitCode verdict = ExitCode::bad_data;
  for (const auto& [step, durable, path] : candidates) {
    const auto reject = [&](const Error& error) {
      faults.emplace_back(error.what());
      events_.record("checkpoint_damaged", {{"step", step}, {"cause", error.what()}});
      if (durable) passed_over.emplace_back(step, true);
    };
    try {
      Checkpoint checkpoint = read_checkpoint(path);
      if (checkpoint.label.run_id != run_id_ || checkpoint.label.step != step) {
        throw BadFile(path, "belongs to another run or step.");
      }
      if (!durable && !continues_metrics(checkpoint)) continue;
      if (!journal.outdates(checkpoint.label.journal_length, step)) {
        found = std::move(checkpoint);
        found_durable = durable;
        break;
      }
      if (durable) passed_over.emplace_back(step, false);
    } catch (const BadFile& error) {
      reject(error);
    } catch (const IoError& error) {
      reject(error);
      verdict = error.code();
    }
  }
  if (!found && !faults.empty()) {
    throw Error(verdict,
                "no checkpoint of this run is intact:\n  {}\nRestore one from a backup. To start from step 0 instead, "
                "delete the folders of these files.",
                join(faults, "\n  "));
  }
  for (const auto& fault : faults)
    log::warn("{} Falling back to the checkpoint of step {}.", fault, found.value().label.step);

  due_step_ = saved_step_ = found ? found->label.step : 0;
  staged_step_ = saved_step_;
  rollback_target_ = journal.rollback_target(saved_step_, config_);
  directory_.sweep();
  for (const auto& [step, damaged] : passed_over) damaged ? directory_.set_aside(step) : directory_.remove(step);
  const auto remaining = directory_.steps();
  durable_step_ = remaining.empty() ? 0 : remaining.back();
  if (staging_) staging_->discard(found && !found_durable ? saved_step_ + 1 : 0, INT64_MAX);
  if (found) sync_later(saved_step_, found->file);  // if it is durable already, a kill may have cut its pruning short
  return found;
}

void CheckpointStore::save(std::int64_t step, const Journal& journal, TensorSet state, Durable durable,
                           const ParallelFor& parallel_for) {
  if (step <= (durable == Durable::now ? due_step_ : saved_step_)) return;
  report_lag(step);
  rollback_target_ = journal.rollback_target(step, config_);
  const TensorSet weights = weights_in(state);
  const EncodedTensors encoded =
      encode_checkpoint({.run_id = run_id_, .step = step, .journal_length = journal.length()}, std::move(state));
  const bool is_due = durable == Durable::now || is_sync_due(encoded.size());
  if (memory_is_short() || !has_memory_for(encoded.size())) {
    note_route("direct");
    buffer_.release();
    if (is_due) retry_write([&] { make_durable(step, encoded.pieces(), weights); });
  } else if (is_due || staging_) {
    const auto file = buffer_.lend(encoded.size());
    encoded.copy_unsealed(*file, parallel_for);
    // One that is only to be staged must not replace one that waits to become durable.
    stager_.submit(is_due ? "due checkpoint" : "checkpoint", [this, step, file, is_due] {
      EncodedTensors::seal(*file);
      stage(step, file);
      if (is_due) sync_later(step, file);
    });
  }
  saved_step_ = step;
  if (is_due) std::tie(due_step_, due_time_) = std::pair(step, std::chrono::steady_clock::now());
}

void CheckpointStore::reserve_memory(std::int64_t size) {
  if (has_memory_for(size)) stager_.submit("memory", [this, size] { buffer_.lend(size); });
}

// By default a run writes a megabyte a second on average, unless that would put over ten minutes of work at risk.
bool CheckpointStore::is_sync_due(std::int64_t size) const {
  const Duration by_size = std::min<Duration>(std::chrono::microseconds(size), std::chrono::minutes(10));
  return std::chrono::steady_clock::now() - due_time_ >= config_.sync_every.value_or(by_size);
}

// While this machine was away, another may have resumed the run from an earlier step, and cut metrics.jsonl back to it.
bool CheckpointStore::continues_metrics(const Checkpoint& checkpoint) const {
  const auto unsynced = checkpoint.state.metadata.find("metrics");
  if (unsynced == checkpoint.state.metadata.end()) return true;
  const auto synced_step = checkpoint.label.step - std::ranges::count(unsynced->second, '\n');
  return number_in(last_line(folder_.metrics()), "step").value_or(0) >= static_cast<double>(synced_step);
}

std::weak_ptr<const std::string> CheckpointStore::publish(const fs::path& path, std::string contents) {
  const File file = std::make_shared<const std::string>(std::move(contents));
  if (const RunFile* entry = folder_.entry_for(path); entry != nullptr && entry->kind == FileKind::result)
    retry_read([&] { folder_.ledger(files_).require_replaceable(path); });
  syncer_.submit(path, [this, path, file] { folder_.write(files_, path, *file); });
  return file;
}

bool CheckpointStore::flush(Duration patience) { return stager_.wait(patience) && syncer_.wait(patience); }

bool CheckpointStore::has_memory_for(std::int64_t size) const {
  // The in-memory copy and its staged copy must not push the container into the range where the init's memory guard
  // acts.
  const auto use = cgroup_.memory();
  return spare_memory(cgroup_) > buffer_.shortfall(size) + size + (use ? use->limit / 8 : 0);
}

void CheckpointStore::stage(std::int64_t step, const File& file) {
  if (!staging_ || step <= staged_step_) return;
  const auto route = staging_->put(step, bytes_of(*file));
  note_route(route);
  if (route == "nowhere") return;
  staged_step_ = step;
  on_stored_(step);
}

void CheckpointStore::sync_later(std::int64_t step, const File& file) {
  syncer_.submit("checkpoint", [this, step, file] {
    try {
      make_durable(step, std::array{bytes_of(*file)}, weights_in(decode_tensors(bytes_of(*file), "", Verify::never)));
    } catch (const IoError& error) {
      if (!lagging_.exchange(true)) {
        log::warn("{} Training continues, and the write is retried. The durable checkpoint is at step {}.",
                  error.what(), durable_step());
        events_.record("sync_failed", {{"step", step}, {"durable_step", durable_step()}, {"cause", error.what()}});
      }
      throw;
    }
  });
}

void CheckpointStore::make_durable(std::int64_t step, std::span<const Bytes> pieces, const TensorSet& weights) {
  const std::scoped_lock lock(directory_mutex_);
  if (step > durable_step_) {
    directory_.put(step, pieces);
    durable_step_ = step;
    events_.record("checkpoint", {{"step", step}, {"weights_digest", digest_of(weights)}});
    on_stored_(step);
    if (lagging_.exchange(false)) {
      log::info("the durable checkpoint has caught up to step {}", step);
      events_.record("sync_recovered", {{"step", step}});
    }
  }
  if (staging_) staging_->discard(0, durable_step_);
  prune();
}

void CheckpointStore::prune() {
  // The checkpoint that a rollback would start from stays, whatever came after it.
  const auto steps = directory_.steps();
  std::int64_t anchor = 0;
  for (const auto step : steps) anchor = step <= rollback_target_ ? step : anchor;
  for (std::int64_t i = 0; i < std::ssize(steps) - config_.keep; ++i) {
    if (steps[i] != anchor) directory_.remove(steps[i]);
  }
}

void CheckpointStore::note_route(std::string_view route) {
  const std::scoped_lock lock(route_mutex_);
  if (std::exchange(route_, route) == route) return;
  events_.record("staging_changed", {{"staging", route}});
  if (route == "memfd") log::info("the tmpfs has no room for a checkpoint, so the init holds it in memory instead");
  if (route == "nowhere")
    log::warn(
        "the tmpfs has no room for a checkpoint, so it counts only once it is on the output disk. Enlarge the tmpfs "
        "with docker run --shm-size, or set checkpoint.staging to a larger one.");
  if (route == "direct") log::warn("memory is low, so training waits while a checkpoint is written directly to disk");
}

void CheckpointStore::report_lag(std::int64_t step) {
  const auto now = std::chrono::steady_clock::now();
  if (durable_step_ >= due_step_ || now < next_lag_report_) return;
  next_lag_report_ = now + std::chrono::seconds(30);
  log::warn("the durable checkpoint is at step {}, {} steps behind. {}", durable_step(), step - durable_step(),
            failure().value_or("The output disk cannot keep up with the checkpoints."));
  events_.record("sync_lagging", {{"step", step}, {"durable_step", durable_step()}});
}

}  // namespace trainer
