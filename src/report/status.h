#pragma once

#include "base/json.h"
#include "checkpoint/run_folder.h"
#include "storage/remote_run.h"

namespace trainer {

constexpr int status_format = 1;
constexpr Duration status_interval = std::chrono::seconds(1);

// What `trainer status --json` prints. It needs only the folder, and writes nothing. If status.json looks stale, it
// takes a few seconds to see whether it still changes, so the two machines' clocks need not agree. Throws Error if no
// run has been there.
Json read_status(const RunFolder& folder);

// The same for a run in a bucket, from a copy that has status_files(). It is as recent as the last renewal of the
// lease.
Json read_status(const RemoteCopy& copy);
std::vector<std::string> status_files();

// Whether a process owns the run that has this status.
bool is_running(const Json& status);

}  // namespace trainer
