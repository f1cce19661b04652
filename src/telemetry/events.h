#pragma once

#include <string_view>

#include "base/json.h"
#include "telemetry/append_log.h"

namespace trainer {

// events.jsonl: what happened to a run, across all its starts. Any thread may record.
class Events {
 public:
  Events(FileSystem& files, const fs::path& path);

  void record(std::string_view event, const Json& fields = Json::object());

  bool flush(Duration patience) { return log_.flush(patience); }

 private:
  AppendLog log_;
};

}  // namespace trainer
