#pragma once

#include "base/json.h"
#include "telemetry/append_log.h"

namespace trainer {

// One TensorBoard event file, new in `folder`.
class TensorBoard {
 public:
  // Readers drop what earlier files have from `first_step` on. Throws IoError.
  TensorBoard(FileSystem& files, const fs::path& folder, std::int64_t first_step);

  // Each number in `fields` but "step", as the scalar GROUP/KEY.
  void record(std::int64_t step, std::string_view group, const Json& fields);

  bool flush(Duration patience) { return log_.flush(patience); }

 private:
  void append(std::int64_t step, const std::string& content);

  AppendLog log_;
};

}  // namespace trainer
