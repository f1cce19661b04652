#pragma once

#include "base/json.h"

namespace trainer {

// What `trainer status` prints, from the result of read_status.
std::string format_status(const Json& status);

}  // namespace trainer
