#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/json.h"
#include "telemetry/append_log.h"

namespace trainer {

// metrics.jsonl or timings.jsonl: one line for each step, however often the step was replayed.
class Metrics {
 public:
  Metrics(FileSystem& files, fs::path path) : files_(files), path_(std::move(path)) {}

  // Drops the lines after `step`, and takes those that never reached the disk from `unsynced`, which the checkpoint
  // of that step carries. Comes before all other calls. Returns the last step that the file had.
  std::int64_t rewind(std::int64_t step, std::string_view unsynced);

  void record(std::int64_t step, const Json& fields);

  std::string unsynced() const { return log_.value().unsynced(); }
  bool flush(Duration patience) { return !log_ || log_->flush(patience); }

 private:
  FileSystem& files_;
  fs::path path_;
  std::optional<AppendLog> log_;
};

}  // namespace trainer
