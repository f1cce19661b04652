#pragma once

#include "base/json.h"

namespace trainer {

// What `trainer status` prints, from the result of read_status.
// "pseudo-Dice 0.81 [0.83 0.79]", from {"mean", "classes"}. Of many classes it gives only the lowest.
std::string format_pseudo_dice(const Json& dice);

std::string format_status(const Json& status);

}  // namespace trainer
