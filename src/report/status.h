#pragma once

#include "base/json.h"
#include "checkpoint/run_folder.h"

namespace trainer {

constexpr int status_format = 1;
constexpr Duration status_interval = std::chrono::seconds(1);

// What `trainer status --json` prints. It needs only the folder, and writes nothing. If status.json looks stale, it
// takes a few seconds to see whether it still changes, so the two machines' clocks need not agree. Throws Error if no
// run has been there.
Json read_status(const RunFolder& folder);

}  // namespace trainer
