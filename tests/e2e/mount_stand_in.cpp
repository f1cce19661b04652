// For LD_PRELOAD. Makes the files under $MOUNT_FOLDER behave as those of the kind of mount that $MOUNT_KIND names:
//   late_errors      While the file $MOUNT_FOLDER.failing exists, a checkpoint's data is lost, and only the fsync() or
//                    close() of the descriptor that wrote it says so, as on NFS.
//   no_rename        As Mountpoint for S3, like the next.
//   no_append
//   no_locks         Locking fails, as on NFS without its lock manager.
//   local_locks      Every lock is granted, as if each process were on a machine of its own.
//   mandatory_locks  A locked range cannot be read through another descriptor, as on SMB.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <string>

#define REAL(name) reinterpret_cast<decltype(&::name)>(::dlsym(RTLD_NEXT, #name))

namespace {

bool is_kind(const std::string& kind) { return kind == std::getenv("MOUNT_KIND"); }

bool is_mounted(const std::string& path) { return path.rfind(std::getenv("MOUNT_FOLDER"), 0) == 0; }

std::string path_of(int fd) {
  std::array<char, 4096> path{};
  return ::readlink(("/proc/self/fd/" + std::to_string(fd)).c_str(), path.data(), path.size() - 1) > 0 ? path.data()
                                                                                                       : "";
}

int fail(int error_number) {
  errno = error_number;
  return -1;
}

bool loses_data(int fd) {
  if (!is_kind("late_errors") || ::access((std::getenv("MOUNT_FOLDER") + std::string(".failing")).c_str(), F_OK) != 0)
    return false;
  const std::string path = path_of(fd);
  return is_mounted(path) && path.find("state.safetensors") != std::string::npos && ::ftruncate(fd, 100) == 0;
}

}  // namespace

extern "C" {

int fsync(int fd) { return loses_data(fd) ? fail(EDQUOT) : REAL(fsync)(fd); }

int close(int fd) {
  const bool is_lost = loses_data(fd);
  const int result = REAL(close)(fd);
  return is_lost ? fail(EDQUOT) : result;
}

int rename(const char* from, const char* to) noexcept {
  return is_kind("no_rename") && is_mounted(from) ? fail(ENOSYS) : REAL(rename)(from, to);
}

int open(const char* path, int flags, ...) {
  std::va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  return is_kind("no_append") && is_mounted(path) && (flags & O_APPEND) != 0 ? fail(EPERM)
                                                                             : REAL(open)(path, flags, mode);
}

int fcntl(int fd, int command, ...) {
  std::va_list rest;
  va_start(rest, command);
  auto* range = va_arg(rest, struct flock*);
  va_end(rest);
  if ((command == F_OFD_SETLK || command == F_OFD_GETLK) && is_mounted(path_of(fd))) {
    if (is_kind("no_locks")) return fail(ENOLCK);
    if (is_kind("local_locks") && command == F_OFD_SETLK) return 0;
  }
  return REAL(fcntl)(fd, command, range);
}

ssize_t read(int fd, void* buffer, size_t size) {
  if (is_kind("mandatory_locks") && is_mounted(path_of(fd))) {
    struct flock range{F_RDLCK, SEEK_CUR, 0, static_cast<off_t>(size), 0};
    if (REAL(fcntl)(fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK) return fail(EACCES);
  }
  return REAL(read)(fd, buffer, size);
}
}
