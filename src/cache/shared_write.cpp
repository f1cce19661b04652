#include "cache/shared_write.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/file_system.h"
#include "system/unique_fd.h"

namespace trainer {
namespace {

UniqueFd lock_file(const fs::path& path) {
  while (true) {
    UniqueFd fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    if (!fd) throw IoError(path, "write", errno);
    ::flock(fd.get(), LOCK_EX);  // where locks are not supported, the checksum still catches a clash
    // The writer before us may have renamed the file while we waited.
    struct stat held{};
    struct stat named{};
    if (::fstat(fd.get(), &held) == 0 && ::stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino) return fd;
  }
}

}  // namespace

Error cache_error(const IoError& error) {
  return {ExitCode::io_error, "{} {}, or put the cache elsewhere with data.cache.", error.what(),
          error.is_full_disk() ? "Free some space there" : "Fix that folder"};
}

void write_shared(const fs::path& path, std::span<const Bytes> pieces) {
  FileSystem& files = real_file_system();
  make_directories(files, path.parent_path());
  const fs::path temporary = temporary_name(path);
  const UniqueFd lock = lock_file(temporary);
  try {
    // Through the descriptor that holds the lock, since SMB lets no other write.
    if (::ftruncate(lock.get(), 0) != 0) throw IoError(temporary, "write", errno);
    write_and_close(UniqueFd(::fcntl(lock.get(), F_DUPFD_CLOEXEC, 0)), temporary, pieces, Sync::no);
    files.rename(temporary, path);
  } catch (const IoError&) {
    files.clean_up(temporary);
    throw;
  }
}

}  // namespace trainer
