#pragma once

#include <memory>
#include <string>

#include "base/bytes.h"
#include "base/error.h"

// Each stream's checksum is verified. Failures are BadFile, naming `source`.
namespace trainer {

struct Inflated {
  std::shared_ptr<const void> memory;
  Bytes bytes;
};

bool is_gzip(Bytes file);

// Every member of the stream, which may hold at most `most` bytes.
Inflated gunzip(Bytes file, std::int64_t most, const fs::path& source);
Inflated gunzip_if_needed(std::string file, std::int64_t most, const fs::path& source);

// Up to `size` bytes from the start of a stream that may be cut short, without any check.
std::string gunzip_start(Bytes start, std::size_t size);

// A zlib or gzip stream that a header says holds `size` bytes.
Inflated inflate(Bytes stream, std::size_t size, const fs::path& source);

// A bzip2 stream that holds at most `most` bytes.
Inflated bunzip2(Bytes stream, std::size_t most, const fs::path& source);

std::string gzip(Bytes bytes);
std::string deflate(Bytes bytes);  // as a zlib stream

}  // namespace trainer
