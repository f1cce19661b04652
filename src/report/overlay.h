#pragma once

#include "checkpoint/manifest.h"
#include "checkpoint/run_folder.h"

namespace trainer {

// A PNG of the slice of a validation case that has the most foreground, with the prediction filled in and the truth
// outlined. Throws Error if the prepared case or the mask is gone or damaged.
std::string draw_overlay(const RunFolder& folder, const Manifest& manifest, const CaseRecord& record);

}  // namespace trainer
