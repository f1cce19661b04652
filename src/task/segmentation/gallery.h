#pragma once

#include "report/page.h"

namespace trainer {

// The best and the worst cases of a run's final validation. If it has lesion metrics, also the largest lesions that
// were missed, and the largest false ones.
std::vector<Gallery> overlay_galleries(const RunFolder& folder, const Manifest& manifest);

}  // namespace trainer
