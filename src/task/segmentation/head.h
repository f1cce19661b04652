#pragma once

#include "task/segmentation/planning.h"

namespace trainer {

// Plans the classification head, and gives each record its class. Throws Error.
Head plan_head(const SegmentationKeys& keys, const Labeling& labeling, const std::vector<CheckedCase>& cases,
               std::vector<CaseRecord>& records);

}  // namespace trainer
