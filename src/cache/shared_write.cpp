#include "cache/shared_write.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/file_system.h"
#include "system/unique_fd.h"

namespace trainer {
namespace {

UniqueFd lock_file(const fs::path& path, mode_t mode) {
  while (true) {
    UniqueFd fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, mode));
    // Another user's, which this one may not open. If that user is still writing, the rename fails and is retried.
    if (!fd && errno == EACCES && ::unlink(path.c_str()) == 0) continue;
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

void write_shared(const fs::path& path, std::span<const Bytes> pieces, const Audience& audience) {
  constexpr int most_tries = 5;
  FileSystem& files = real_file_system();
  const fs::path temporary = temporary_name(path);
  for (int attempt = 1;; ++attempt) {
    make_directories(files, path.parent_path());
    const UniqueFd lock = lock_file(temporary, audience.is_limited ? 0600 : 0666);
    try {
      limit_to(audience, lock.get());
      // Through the descriptor that holds the lock, since SMB lets no other write.
      if (::ftruncate(lock.get(), 0) != 0) throw IoError(temporary, "write", errno);
      write_and_close(UniqueFd(::fcntl(lock.get(), F_DUPFD_CLOEXEC, 0)), temporary, pieces, Sync::no);
      return files.rename(temporary, path);
    } catch (const IoError& error) {
      if (error.error_number() == ENOENT && attempt < most_tries) continue;  // someone has cleared the cache
      files.clean_up(temporary);
      throw;
    }
  }
}

}  // namespace trainer
