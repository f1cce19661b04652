#include "checkpoint/run_folder.h"

#include <fcntl.h>
#include <fmt/chrono.h>

#include <array>
#include <cerrno>

#include "base/file_system.h"
#include "base/log.h"
#include "base/requests.h"
#include "system/posix.h"
#include "system/text.h"
#include "system/topology.h"

namespace trainer {
namespace {

std::string describe_this_process() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("process {} on {}, since {:%F %T} UTC\n", ::getpid(), host.data(),
                     std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now()));
}

[[noreturn]] void refuse_folder(const IoError& error, std::string_view key) {
  if (error.error_number() == EIO || error.error_number() == ESTALE) throw error;
  throw Error(ExitCode::bad_output, "{} Choose {} that user {} can write{}.", error.what(),
              key == "output" ? "an output folder" : fmt::format("a folder for {}", key), ::geteuid(),
              in_container() ? ", on a volume that is mounted without :ro" : "");
}

UniqueFd open_lock_file(const fs::path& folder, const fs::path& path) {
  try {
    make_directories(real_file_system(), folder);
    UniqueFd fd(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!fd || ::access(folder.c_str(), W_OK) != 0) throw IoError(folder, "write there", errno);
    return fd;
  } catch (const IoError& error) {
    refuse_folder(error, "output");
  }
}

}  // namespace

void check_folder(const fs::path& folder, std::string_view key) {
  try {
    require_writable(folder);
  } catch (const IoError& error) {
    refuse_folder(error, key);
  }
}

std::optional<std::string> holder_of(const fs::path& folder) {
  const fs::path path = folder / ".lock";
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd && errno != ENOENT) throw IoError(path, "open", errno);
  struct flock whole{};
  whole.l_type = F_RDLCK;
  if (!fd || ::fcntl(fd.get(), F_OFD_GETLK, &whole) != 0 || whole.l_type == F_UNLCK) return std::nullopt;
  return std::string(trim(read_small_file(path).value_or("")));
}

FolderLock::FolderLock(const fs::path& folder, Duration patience) {
  constexpr Duration pace = std::chrono::milliseconds(20);
  const fs::path path = folder / ".lock";
  fd_ = open_lock_file(folder, path);
  struct flock whole{};
  whole.l_type = F_WRLCK;
  for (Duration waited{}; ::fcntl(fd_.get(), F_OFD_SETLK, &whole) != 0; waited += pace) {
    if (errno != EAGAIN && errno != EACCES) {
      log::warn("{}: cannot lock: {}. Nothing stops a second run from using this folder.", path, error_text(errno));
      break;
    }
    const std::string known(trim(read_small_file(path).value_or("")));
    const std::string holder = known.empty() ? "another process" : known;
    if (waited >= patience) {
      throw Error(ExitCode::bad_output, "{}: is in use by {}. Stop that one first, or choose another output.", folder,
                  holder);
    }
    if (waited == std::chrono::seconds(1)) {
      log::info("{}: is in use by {}. Waiting up to {} for it to end.", folder, holder, format_duration(patience));
    }
    sleep_unless_stopped(pace);
  }
  if (::ftruncate(fd_.get(), 0) == 0) write_all(fd_.get(), describe_this_process());
}

}  // namespace trainer
