#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/error.h"

namespace trainer {

// XXH3-64 of the pieces laid end to end, as 16 hex digits. It finds accidents, not forgeries.
std::string checksum(std::span<const Bytes> pieces);
std::string checksum(std::string_view text);
// The same of a file's contents. Throws IoError and BadFile.
std::string checksum_of_file(const fs::path& path);

}  // namespace trainer
