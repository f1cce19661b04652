#pragma once

#include <string>

#include "image/picture.h"
#include "system/units.h"

namespace trainer {

// Reads and decodes a picture in this process. That is safe because only bytes with the `checksum` of its survey reach
// the decoder, and a child process has decoded those. Read errors are tried five times. Throws BadCase, under `name`.
Picture load_picture(const std::string& name, const fs::path& path, const std::string& checksum, Duration deadline);

}  // namespace trainer
