#pragma once

#include <memory>
#include <string>

#include "base/bytes.h"
#include "base/error.h"

namespace trainer {

bool is_gzip(Bytes file);

struct Inflated {
  std::shared_ptr<std::byte> memory;
  Bytes bytes;
};

// Every member of the stream, with its CRC checked. Throws BadFile, naming `source`.
Inflated gunzip(Bytes file, const fs::path& source);

std::string gzip(Bytes bytes);

}  // namespace trainer
