#include "base/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>

#include "system/posix.h"
#include "system/unique_fd.h"

namespace trainer {
namespace {

UniqueFd open_or_throw(const fs::path& path, int flags, std::string_view action) {
  UniqueFd fd(::open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!fd) throw IoError(path, action, errno);
  return fd;
}

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

}  // namespace

void FileSystem::create_directory(const fs::path& path) {
  if (::mkdir(path.c_str(), 0777) != 0 && errno != EEXIST) throw IoError(path, "create the folder", errno);
}

void FileSystem::write_file(const fs::path& path, std::span<const Bytes> pieces) {
  const UniqueFd fd = open_or_throw(path, O_WRONLY | O_CREAT | O_TRUNC, "write");
  for (const Bytes piece : pieces) {
    if (!write_all(fd.get(), text_of(piece))) throw IoError(path, "write", errno);
  }
}

void FileSystem::write_tail(const fs::path& path, std::size_t offset, Bytes bytes) {
  const UniqueFd fd = open_or_throw(path, O_WRONLY | O_CREAT | O_APPEND, "write");
  // Truncating must never lengthen the file: someone may have emptied it, and the gap would fill with zeros.
  const auto keep = static_cast<off_t>(offset);
  if (::lseek(fd.get(), 0, SEEK_END) > keep && ::ftruncate(fd.get(), keep) != 0) throw IoError(path, "write", errno);
  if (!write_all(fd.get(), text_of(bytes))) throw IoError(path, "write", errno);
}

void FileSystem::sync(const fs::path& path) {
  const UniqueFd fd = open_or_throw(path, O_RDONLY, "sync");
  // Some network file systems have no sync for folders, and say EINVAL.
  if (::fsync(fd.get()) != 0 && errno != EINVAL) throw IoError(path, "sync", errno);
}

void FileSystem::rename(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) throw IoError(to, "put the file in place", errno);
}

void FileSystem::remove_all(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) throw IoError(path, "remove", error.value());
}

FileSystem& real_file_system() {
  static FileSystem files;
  return files;
}

FileSystem& no_file_system() {
  class Nothing final : public FileSystem {
    void create_directory(const fs::path& /*path*/) override {}
    void write_file(const fs::path& /*path*/, std::span<const Bytes> /*pieces*/) override {}
    void write_tail(const fs::path& /*path*/, std::size_t /*offset*/, Bytes /*bytes*/) override {}
    void sync(const fs::path& /*path*/) override {}
    void rename(const fs::path& /*from*/, const fs::path& /*to*/) override {}
    void remove_all(const fs::path& /*path*/) override {}
  };
  static Nothing files;
  return files;
}

fs::path temporary_name(const fs::path& path) { return folder_of(path) / ("." + path.filename().string() + ".tmp"); }

void write_durably(FileSystem& files, const fs::path& path, std::span<const Bytes> pieces) {
  const fs::path temporary = temporary_name(path);
  try {
    files.write_file(temporary, pieces);
    files.sync(temporary);
    files.rename(temporary, path);
  } catch (const IoError&) {
    ::unlink(temporary.c_str());  // half a file would only keep a full disk full
    throw;
  }
  files.sync(folder_of(path));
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
  files.sync(folder_of(path));
}

void require_writable(const fs::path& folder) {
  fs::path nearest = folder;
  while (!is_present(nearest)) nearest = folder_of(nearest);
  if (::access((nearest / ".").c_str(), W_OK) != 0) throw IoError(folder, "write there", errno);
}

bool is_present(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) == 0) return true;
  if (errno == ENOENT || errno == ENOTDIR) return false;
  throw IoError(path, "look it up", errno);
}

}  // namespace trainer
