#pragma once

#include <map>
#include <string>

#include "base/error.h"

namespace trainer {

// The scans that `flag` names, one file or a folder of them, by id. Throws Error if there are none, or two with one id.
std::map<std::string, fs::path> list_scans(const fs::path& path, std::string_view flag);

}  // namespace trainer
