#pragma once

#include <string_view>

#include "base/json.h"

namespace trainer {

// Results go to standard output, and the log to standard error.
void print(std::string_view text);

// A summary's table, with a line for each thing that makes its metrics less than they seem.
void print_summary(const std::string& table, const Json& summary);

}  // namespace trainer
