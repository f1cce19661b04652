#pragma once

#include <span>
#include <string_view>

#include "base/bytes.h"
#include "base/error.h"
#include "system/unique_fd.h"

namespace trainer {

// Whether a write returns only once the file's contents are durable.
enum class Sync { no, yes };

// The seam that every write to a run's stored state passes, so that tests can fail each one, or lose whatever was
// not synced. This class is the real file system. Each call throws IoError.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  // Succeeds if the folder is there. Its parent must exist.
  virtual void create_directory(const fs::path& path);

  // Creates or replaces the contents. Both kinds of write sync and close the descriptor that wrote, and check the
  // results, since NFS and bucket mounts may report a failed write only then.
  virtual void write_file(const fs::path& path, std::span<const Bytes> pieces, Sync sync);

  // Creates the file if need be, keeps its first `offset` bytes, and makes `bytes` the rest.
  virtual void write_tail(const fs::path& path, std::size_t offset, Bytes bytes, Sync sync);

  // Makes a folder's list of names durable.
  virtual void sync_folder(const fs::path& path);

  virtual void rename(const fs::path& from, const fs::path& to);

  // Succeeds if nothing is there.
  virtual void remove_all(const fs::path& path);

  // For what a failed write leaves behind, which would only keep a full disk full. It never throws.
  void clean_up(const fs::path& path);

 protected:
  // Is called once a file is open, and before it is changed. It may throw IoError.
  virtual void authorize_write() {}
};

FileSystem& real_file_system();

// Takes every write and stores nothing, for the ranks that must leave the files to rank 0.
FileSystem& no_file_system();

// Writes to an open file, and closes it. Throws IoError, naming `path`.
void write_and_close(UniqueFd file, const fs::path& path, std::span<const Bytes> pieces, Sync sync);

// A hidden name beside `path` that ends in ".tmp". It is always the same name, so what a kill leaves behind is reused
// and cannot pile up.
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

// `path` if it is there, or else the closest of its parents that is.
fs::path nearest_present(fs::path path);

// The longest file name, in bytes, that `folder` takes, or would take if it were created.
std::size_t longest_file_name(const fs::path& folder);

// Throws IoError unless this user could write in `folder`, or create it. It writes nothing.
void require_writable(const fs::path& folder);

}  // namespace trainer
