#pragma once

#include "checkpoint/manifest.h"

namespace trainer {

// The plan in a few lines, for people.
std::string describe(const Manifest& manifest);

}  // namespace trainer
