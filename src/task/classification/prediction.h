#pragma once

#include "task/task.h"

namespace trainer {

// Writes one table of all images. It continues past bad ones, and throws Error once the table of the others is written.
void predict_classes(const Prediction& prediction);

}  // namespace trainer
