#pragma once

#include <span>
#include <string_view>

#include "base/bytes.h"
#include "base/error.h"

namespace trainer {

// The seam that every write to a run's stored state passes, so that tests can fail each one, or lose whatever was
// not synced. This class is the real file system. Each call throws IoError.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  // Succeeds if the folder is there. Its parent must exist.
  virtual void create_directory(const fs::path& path);

  // Creates or replaces the contents.
  virtual void write_file(const fs::path& path, std::span<const Bytes> pieces);

  // Creates the file if need be, keeps its first `offset` bytes, and makes `bytes` the rest.
  virtual void write_tail(const fs::path& path, std::size_t offset, Bytes bytes);

  // Makes a file's contents, or a folder's list of names, durable.
  virtual void sync(const fs::path& path);

  virtual void rename(const fs::path& from, const fs::path& to);

  // Succeeds if nothing is there.
  virtual void remove_all(const fs::path& path);
};

FileSystem& real_file_system();

// Takes every write and stores nothing, for the ranks that must leave the files to rank 0.
FileSystem& no_file_system();

// ".NAME.tmp" beside `path`. It is always the same name, so what a kill leaves behind is reused and cannot pile up.
fs::path temporary_name(const fs::path& path);

// After a crash or a power cut, `path` holds either its old contents or all of the new ones.
// One writer at a time for each path.
void write_durably(FileSystem& files, const fs::path& path, std::span<const Bytes> pieces);
void write_durably(FileSystem& files, const fs::path& path, std::string_view text);

// Leaves a file alone that has these contents already, so that a start on a full disk need not write.
void write_if_changed(FileSystem& files, const fs::path& path, std::string_view text);

// Creates the folder and its missing parents, durably.
void make_directories(FileSystem& files, const fs::path& path);

// Whether anything is at `path`. Throws IoError if that cannot be told, where std::filesystem::exists might say no.
bool is_present(const fs::path& path);

// Throws IoError unless this user could write in `folder`, or create it. It writes nothing.
void require_writable(const fs::path& folder);

}  // namespace trainer
