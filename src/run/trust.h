#pragma once

#include "checkpoint/run_folder.h"
#include "config/plan.h"

// A TorchScript network is code, so one that came with a folder from elsewhere runs only if the user says so.
namespace trainer {

// Marks the folder's network as the one that the user named in model.path. The mark holds for this very folder, so it
// stays valid if that is renamed, and is void in a copy or a download. Throws IoError.
void mark_as_trusted(FileSystem& files, const RunFolder& folder, const Plan& plan);

// Throws Error if the plan has a script, and the folder lacks that mark.
void require_trusted(const RunFolder& folder, const Plan& plan);

}  // namespace trainer
