#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "system/unique_fd.h"

// Failed calls are IoError. A FIFO, a device or a folder where a file belongs is BadFile, and never blocks.
namespace trainer {

UniqueFd open_to_read(const fs::path& path);

// The whole file. One of over `limit` bytes is BadFile.
std::string read_file(const fs::path& path, std::int64_t limit = std::int64_t{1} << 40);

// Up to `size` bytes from its start.
std::string read_start(const fs::path& path, std::size_t size);

// The entries of a folder, sorted, without dot-files such as the "._name" that macOS archives leave.
std::vector<fs::path> list_folder(const fs::path& folder);

// `path` if it is there; else the one that differs from it only in letter case, if that is there; else `path`.
fs::path find_in_any_case(const fs::path& path);

// Changes whenever the file is written or replaced.
struct FileStamp {
  std::int64_t size = 0;
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

FileStamp stamp_of(const fs::path& path);

// A file mapped read-only. Copies share the mapping, which outlives the file's name.
class MappedFile {
 public:
  explicit MappedFile(const fs::path& path) : MappedFile(open_to_read(path).get(), path) {}

  // `name` is for messages.
  MappedFile(int fd, const fs::path& name);

  Bytes bytes() const { return {data_.get(), static_cast<std::size_t>(stamp_.size)}; }
  const FileStamp& stamp() const { return stamp_; }

  // Reads every page now, so that a disk error is an IoError here instead of a SIGBUS later.
  void prefault() const;

 private:
  fs::path name_;
  FileStamp stamp_;
  std::shared_ptr<std::byte> data_;
};

}  // namespace trainer
