#pragma once

#include <span>

#include "base/audience.h"
#include "base/bytes.h"
#include "base/error.h"

namespace trainer {

// Puts a file in place atomically, in a folder where other runs may be writing the same one. Writers take turns on
// one temporary name, so kills leave at most one temporary file for each entry, and the next writer takes it over.
void write_shared(const fs::path& path, std::span<const Bytes> pieces, const Audience& audience);

// A failed write to the cache, with its fix. It is no IoError, so no case is blamed for it.
Error cache_error(const IoError& error);

}  // namespace trainer
