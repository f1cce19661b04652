#pragma once

#include <functional>

#include "base/json.h"

namespace trainer {

// For a file too large to hold as a tree: {"LIST": [{...}, ...], ...}. Gives `take` each object of each list, with only
// those of its members that are numbers or strings. Throws BadFile.
void for_each_record(const fs::path& path,
                     const std::function<void(const std::string& list, const Json& record)>& take);

}  // namespace trainer
