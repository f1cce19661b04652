#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/json.h"
#include "checkpoint/run_folder.h"

// Reading an output folder that a run may be writing. Times are seconds since 1970.
namespace trainer {

double seconds_now();

// Of a record's "time"; 0 if it has none.
double time_of(const Json& record);

// A field that is a number, or text; none, or empty, if it is anything else.
std::optional<double> number_in(const Json& record, const char* key);
std::string text_in(const Json& record, const char* key);

// Each line that is a whole JSON object; none if there is no file.
void for_each_record(const fs::path& path, const std::function<void(const Json&)>& visit);
std::vector<Json> read_records(const fs::path& path);

// The last of them, or null, without reading all.
Json last_record(const fs::path& path);

struct DurableCheckpoint {
  std::int64_t step = 0;
  double time = 0;
};
std::optional<DurableCheckpoint> newest_checkpoint(const RunFolder& folder);

// One process's time with the run.
struct Start {
  double time = 0;
  double last_heard = 0;
  std::optional<int> exit_code;  // none if it is running, or was killed without a word
  std::string reason;
};

// `last_exit` is from last_exit.json, and tells of the latest.
std::vector<Start> list_starts(const std::vector<Json>& events, const Json& last_exit);

}  // namespace trainer
