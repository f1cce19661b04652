#pragma once

#include "task/task.h"

namespace trainer {

// Writes a mask for each scan that has none yet. It continues past bad scans, and throws Error once the others are
// done.
void predict_masks(const Prediction& prediction);

}  // namespace trainer
