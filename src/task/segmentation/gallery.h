#pragma once

#include "report/page.h"

namespace trainer {

// The best and the worst validation cases, each with its prediction and its ground truth.
Gallery overlay_gallery(const RunFolder& folder, const Manifest& manifest);

}  // namespace trainer
