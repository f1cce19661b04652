#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "checkpoint/background_writer.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/journal.h"
#include "checkpoint/run_folder.h"
#include "checkpoint/spare_buffer.h"
#include "checkpoint/staging.h"
#include "config/settings.h"
#include "system/cgroup.h"
#include "telemetry/events.h"

namespace trainer {

// When a checkpoint is to become durable.
enum class Durable {
  now,
  when_due,  // only if checkpoint.sync_every has passed since the last one that did; until then it is only staged
};

// A run's checkpoints. Saving costs the caller one copy in memory; one background thread then checksums and stages
// the copy, and another makes it durable and prunes the old ones. If the disk falls behind, only the newest waits for
// it. For one calling thread.
class CheckpointStore {
 public:
  // `on_stored` is called, from any thread, with each step that a restart could resume from.
  CheckpointStore(FileSystem& files, const RunFolder& folder, std::string run_id, CheckpointConfig config,
                  Events& events, std::function<void(std::int64_t)> on_stored);

  // The newest intact checkpoint, staged or durable, that the journal has not outdated. Newer ones are cleared away.
  // None means that the run is at its start. If all are damaged, it throws and changes nothing.
  // No save may be under way.
  std::optional<Checkpoint> recover(const Journal& journal);

  // Does nothing for a step that is saved already. With no memory to spare, it writes directly and waits.
  void save(std::int64_t step, const Journal& journal, TensorSet state, Durable durable = Durable::now,
            const ParallelFor& parallel_for = on_this_thread);

  // Gets the memory for a checkpoint of that size ready in the background, so that the next save need not wait for it.
  void reserve_memory(std::int64_t size);

  // Gives up the memory that is kept for the next save.
  void release_memory() { buffer_.release(); }

  // Another file for the background thread to make durable. The result expires once it is, or is replaced. Throws
  // NotOurs.
  std::weak_ptr<const std::string> publish(const fs::path& path, std::string contents);

  // Whether everything was durable within that time.
  bool flush(Duration patience);

  // Why the output disk is refusing writes, if it is.
  std::optional<std::string> failure() const { return syncer_.failure(); }

  std::int64_t durable_step() const { return durable_step_; }

 private:
  using File = std::shared_ptr<const std::string>;

  bool has_memory_for(std::int64_t size) const;
  bool is_sync_due(std::int64_t size) const;
  bool continues_metrics(const Checkpoint& checkpoint) const;
  void stage(std::int64_t step, const File& file);
  void sync_later(std::int64_t step, const File& file);
  void make_durable(std::int64_t step, std::span<const Bytes> pieces, const TensorSet& weights);
  void prune();
  void note_route(std::string_view route);
  void report_lag(std::int64_t step);

  FileSystem& files_;
  const RunFolder folder_;
  const std::string run_id_;
  const CheckpointConfig config_;
  Events& events_;
  const std::function<void(std::int64_t)> on_stored_;
  const Cgroup cgroup_;

  std::mutex directory_mutex_;
  CheckpointDirectory directory_;
  std::optional<Staging> staging_;
  std::int64_t saved_step_ = 0;
  std::int64_t due_step_ = 0;  // the last that is to become durable
  std::chrono::steady_clock::time_point due_time_ = std::chrono::steady_clock::now();
  std::atomic<std::int64_t> staged_step_ = 0;
  std::atomic<std::int64_t> durable_step_ = 0;
  std::atomic<std::int64_t> rollback_target_ = 0;
  std::atomic<bool> lagging_ = false;
  std::chrono::steady_clock::time_point next_lag_report_;
  std::mutex route_mutex_;
  std::string route_ = "tmpfs";

  SpareBuffer buffer_;
  BackgroundWriter syncer_{"syncer"};
  BackgroundWriter stager_{"stager"};  // ends first, since it feeds the syncer
};

}  // namespace trainer
