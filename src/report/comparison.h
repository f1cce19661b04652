#pragma once

#include "base/json.h"

namespace trainer {

// B's results less A's, on the same cases, with paired bootstrap intervals, and the config keys that differ. Each is a
// path for read_results(). Throws Error if they are not of the same cases and classes.
Json compare_results(const fs::path& path_a, const fs::path& path_b);

// As a table for people.
std::string format_comparison(const Json& comparison);

}  // namespace trainer
