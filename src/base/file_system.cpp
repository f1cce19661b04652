#include "base/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <climits>

#include "base/checksum.h"
#include "system/posix.h"

namespace trainer {
namespace {

UniqueFd open_or_throw(const fs::path& path, int flags, std::string_view action) {
  UniqueFd fd(::open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!fd) throw IoError(path, action, errno);
  return fd;
}

// It must never lengthen the file: someone may have emptied it, and the gap would fill with zeros.
void shorten(const UniqueFd& file, const fs::path& path, off_t size) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0 || (status.st_size > size && ::ftruncate(file.get(), size) != 0)) {
    throw IoError(path, "write", errno);
  }
}

// Some network file systems have no sync for folders, and say EINVAL.
void sync_or_throw(const UniqueFd& file, const fs::path& path) {
  if (::fsync(file.get()) != 0 && errno != EINVAL) throw IoError(path, "sync", errno);
}

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

}  // namespace

void FileSystem::create_directory(const fs::path& path) {
  if (::mkdir(path.c_str(), 0777) != 0 && errno != EEXIST) throw IoError(path, "create the folder", errno);
}

void write_and_close(UniqueFd file, const fs::path& path, std::span<const Bytes> pieces, Sync sync) {
  for (const Bytes piece : pieces) {
    if (!write_all(file.get(), text_of(piece))) throw IoError(path, "write", errno);
  }
  if (sync == Sync::yes) sync_or_throw(file, path);
  if (::close(file.release()) != 0) throw IoError(path, "write", errno);
}

void FileSystem::write_file(const fs::path& path, std::span<const Bytes> pieces, Sync sync) {
  UniqueFd file = open_or_throw(path, O_WRONLY | O_CREAT, "write");
  authorize_write();
  shorten(file, path, 0);
  write_and_close(std::move(file), path, pieces, sync);
}

void FileSystem::write_tail(const fs::path& path, std::size_t offset, Bytes bytes, Sync sync) {
  UniqueFd file = open_or_throw(path, O_WRONLY | O_CREAT | O_APPEND, "write");
  authorize_write();
  shorten(file, path, static_cast<off_t>(offset));
  write_and_close(std::move(file), path, std::array{bytes}, sync);
}

void FileSystem::sync_folder(const fs::path& path) { sync_or_throw(open_or_throw(path, O_RDONLY, "sync"), path); }

void FileSystem::rename(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) throw IoError(to, "put the file in place", errno);
}

void FileSystem::remove_all(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) throw IoError(path, "remove", error.value());
}

void FileSystem::clean_up(const fs::path& path) {
  try {
    remove_all(path);
  } catch (const IoError&) {
    return;  // the failure that led here is the one to report
  }
}

FileSystem& real_file_system() {
  static FileSystem files;
  return files;
}

FileSystem& no_file_system() {
  class Nothing final : public FileSystem {
    void create_directory(const fs::path& /*path*/) override {}
    void write_file(const fs::path& /*path*/, std::span<const Bytes> /*pieces*/, Sync /*sync*/) override {}
    void write_tail(const fs::path& /*path*/, std::size_t /*offset*/, Bytes /*bytes*/, Sync /*sync*/) override {}
    void sync_folder(const fs::path& /*path*/) override {}
    void rename(const fs::path& /*from*/, const fs::path& /*to*/) override {}
    void remove_all(const fs::path& /*path*/) override {}
  };
  static Nothing files;
  return files;
}

fs::path temporary_name(const fs::path& path) {
  constexpr std::size_t longest_kept = 100;  // a longer name might not have room for more
  const std::string name = path.filename();
  return folder_of(path) / ("." + (name.size() <= longest_kept ? name : checksum(name)) + ".tmp");
}

void write_durably(FileSystem& files, const fs::path& path, std::span<const Bytes> pieces) {
  const fs::path temporary = temporary_name(path);
  try {
    files.write_file(temporary, pieces, Sync::yes);
    files.rename(temporary, path);
  } catch (const IoError&) {
    files.clean_up(temporary);
    throw;
  }
  files.sync_folder(folder_of(path));
}

void write_durably(FileSystem& files, const fs::path& path, std::string_view text) {
  write_durably(files, path, std::array{bytes_of(text)});
}

void write_if_changed(FileSystem& files, const fs::path& path, std::string_view text) {
  if (read_small_file(path) != text) write_durably(files, path, text);
}

void make_directories(FileSystem& files, const fs::path& path) {
  if (is_present(path)) return;
  make_directories(files, folder_of(path));
  files.create_directory(path);
  files.sync_folder(folder_of(path));
}

fs::path nearest_present(fs::path path) {
  while (!is_present(path)) path = folder_of(path);
  return path;
}

std::size_t longest_file_name(const fs::path& folder) {
  const auto limit = ::pathconf(nearest_present(folder).c_str(), _PC_NAME_MAX);
  return limit > 0 ? std::min<std::size_t>(limit, NAME_MAX) : NAME_MAX;
}

void require_writable(const fs::path& folder) {
  if (::access((nearest_present(folder) / ".").c_str(), W_OK) != 0) throw IoError(folder, "write there", errno);
}

bool is_present(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0) return true;
  if (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG) return false;
  throw IoError(path, "look it up", errno);
}

}  // namespace trainer
