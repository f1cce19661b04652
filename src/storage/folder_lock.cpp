#include "storage/folder_lock.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <sys/stat.h>

#include "base/file_system.h"
#include "base/log.h"
#include "base/requests.h"
#include "storage/folder_checks.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr const char* lock_name = ".lock";

// It lies far past the text, since SMB lets nobody else read a range that is locked.
struct flock lock_range(std::int16_t type) {
  struct flock range{};
  range.l_type = type;
  range.l_start = off_t{1} << 30;
  range.l_len = 1;
  return range;
}

}  // namespace

bool is_locked(const fs::path& path) {
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd && errno != ENOENT) throw IoError(path, "open", errno);
  struct flock range = lock_range(F_RDLCK);
  return fd && ::fcntl(fd.get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

UniqueFd try_to_lock(const fs::path& path) {
  UniqueFd fd(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  struct flock range = lock_range(F_WRLCK);
  return fd && ::fcntl(fd.get(), F_OFD_SETLK, &range) == 0 ? std::move(fd) : UniqueFd();
}

FolderLock::FolderLock(const fs::path& folder) : path_(folder / lock_name) {
  try {
    make_directories(real_file_system(), folder);
    fd_.reset(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!fd_ || ::access(folder.c_str(), W_OK) != 0) throw IoError(folder, "write there", errno);
  } catch (const IoError& error) {
    refuse_folder(error, "output");
  }
}

FolderLock::State FolderLock::try_lock() {
  struct flock range = lock_range(F_WRLCK);
  // Some mounts grant every lock, and keep none.
  if (::fcntl(fd_.get(), F_OFD_SETLK, &range) == 0) return is_locked(path_) ? State::ours : State::unsupported;
  return errno == EAGAIN || errno == EACCES ? State::theirs : State::unsupported;
}

void FolderLock::sign(const std::string& token) const {
  // In place and of one length, so that it works on a full disk, and closed, so that NFS shows it to other machines.
  const std::string text = fmt::format("{:<255}\n{}\n", describe_this_process(), token);
  const std::string before = read_small_file(path_).value_or("");
  if (!before.empty() && !before.starts_with("process ") && !before.starts_with('\0')) return;  // not our text
  const UniqueFd fd(::open(path_.c_str(), O_WRONLY | O_CLOEXEC));
  if (fd && write_all(fd.get(), text)) std::ignore = ::ftruncate(fd.get(), std::ssize(text));
}

std::string FolderLock::scope() const {
  struct stat status{};
  const auto boot = read_small_file("/proc/sys/kernel/random/boot_id");
  if (!boot || ::fstat(fd_.get(), &status) != 0) return "";
  return fmt::format("{} {} {}", trim(*boot), status.st_dev, status.st_ino);
}

LockSignature read_signature(const fs::path& folder) {
  const std::string text = read_small_file(folder / lock_name).value_or("");
  auto lines = split(text, '\n');
  lines.resize(2);
  return {.holder = std::string(trim(lines[0])), .token = std::string(lines[1])};
}

std::string describe_this_process() {
  return fmt::format("process {} on {}, since {:%F %T} UTC", ::getpid(), host_name(),
                     std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()));
}

std::optional<std::string> holder_of(const fs::path& folder) {
  return is_locked(folder / lock_name) ? std::optional(read_signature(folder).holder) : std::nullopt;
}

InUse::InUse(std::string_view place, const std::string& holder)
    : Error(ExitCode::bad_output, "{}: is in use by {}. Stop that one first, or choose another output.", place,
            holder.empty() ? "another process" : holder) {}

FolderLock lock_folder(const fs::path& folder) {
  constexpr Duration pace = std::chrono::milliseconds(20);
  FolderLock lock(folder);
  for (Duration waited{}; lock.try_lock() == FolderLock::State::theirs; waited += pace) {
    if (waited >= std::chrono::seconds(1)) throw InUse(folder.native(), read_signature(folder).holder);
    sleep_unless_stopped(pace);
  }
  if (lock.try_lock() == FolderLock::State::unsupported) {
    log::warn("{}: its file system has no locks, so nothing stops a second command from writing there.", folder);
  }
  lock.sign("");
  return lock;
}

}  // namespace trainer
