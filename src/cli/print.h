#pragma once

#include <string_view>

namespace trainer {

// Results go to standard output, and the log to standard error.
void print(std::string_view text);

}  // namespace trainer
