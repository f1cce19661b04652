#pragma once

#include <optional>

#include "checkpoint/run_folder.h"

// The health check is told no folder, so a run in a container leaves a link to its own.
namespace trainer {

void note_current_run(const RunFolder& folder);
std::optional<RunFolder> current_run();

}  // namespace trainer
