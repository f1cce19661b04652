#include "checkpoint/staging.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>

#include "base/checksum.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr std::string_view name_prefix = "trainer-staging-";

// A copy of an output folder has the same run id, but is a different run.
std::string staging_name(const fs::path& output, const std::string& run_id) {
  struct stat status{};
  ::stat(output.c_str(), &status);
  return fmt::format("{}{}", name_prefix, checksum(fmt::format("{} {}", run_id, status.st_ino)));
}

// Empty unless the folder is this user's own and no live run holds it.
UniqueFd try_to_hold(const fs::path& folder) {
  UniqueFd fd(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  const bool ours = fd && ::fstat(fd.get(), &status) == 0 && status.st_uid == ::geteuid();
  return ours && ::flock(fd.get(), LOCK_EX | LOCK_NB) == 0 ? std::move(fd) : UniqueFd();
}

void remove_quietly(const fs::path& path) {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

// A dead run's staging is of no use once its output folder is gone, or holds another run.
void clear_leftovers(const fs::path& own_folder, const fs::path& output) {
  for (const std::string& name : list_names(own_folder.parent_path())) {
    const fs::path folder = own_folder.parent_path() / name;
    if (!name.starts_with(name_prefix) || folder == own_folder) continue;
    const std::string owner = read_small_file(folder / "owner").value_or("");
    if (owner != output && ::access(owner.c_str(), F_OK) == 0) continue;
    if (const UniqueFd held = try_to_hold(folder)) remove_quietly(folder);
  }
}

}  // namespace

Staging::Staging(const fs::path& parent, const fs::path& output, const std::string& run_id)
    : output_(output),
      name_(staging_name(output, run_id)),
      folder_(parent / name_),
      directory_(real_file_system(), folder_),
      folder_lock_(try_to_hold(folder_)) {
  clear_leftovers(folder_, output);
  for (StoredFd& stored : take_stored_fds()) {
    const auto step = parse_number<std::int64_t>(stored.name.substr(stored.name.rfind('-') + 1));
    if (step && stored.name == memfd_name(*step)) {
      memfds_[*step] = std::move(stored.fd);
    } else if (stored.name.starts_with(name_prefix)) {
      forget_memfd(stored.name);
    }
  }
}

Staging::~Staging() {
  if (folder_lock_ && steps_on_tmpfs().empty()) remove_quietly(folder_);
}

std::map<std::int64_t, fs::path> Staging::files() const {
  const std::scoped_lock lock(mutex_);
  std::map<std::int64_t, fs::path> found;
  for (const std::int64_t step : steps_on_tmpfs()) found[step] = directory_.file(step);
  for (const auto& [step, fd] : memfds_) found[step] = fmt::format("/proc/self/fd/{}", fd.get());
  return found;
}

std::string_view Staging::put(std::int64_t step, Bytes file) {
  const std::scoped_lock lock(mutex_);
  const bool on_tmpfs = put_on_tmpfs(step, file);
  if (!on_tmpfs && !put_in_memfd(step, file)) return "nowhere";
  discard_locked(0, step - 1);
  return on_tmpfs ? "tmpfs" : "memfd";
}

void Staging::discard(std::int64_t first_step, std::int64_t last_step) {
  const std::scoped_lock lock(mutex_);
  discard_locked(first_step, last_step);
}

bool Staging::put_on_tmpfs(std::int64_t step, Bytes file) {
  try {
    make_directories(real_file_system(), folder_.parent_path());
    if (::mkdir(folder_.c_str(), 0700) == 0) folder_lock_ = try_to_hold(folder_);
    if (!folder_lock_) return false;
    write_if_changed(real_file_system(), folder_ / "owner", output_.native());
    directory_.put(step, std::array{file});  // with write(), which fails cleanly where a mapping would raise SIGBUS
    return true;
  } catch (const IoError&) {
    return false;
  }
}

bool Staging::put_in_memfd(std::int64_t step, Bytes file) {
  Notice notice;
  notice.store_fd = true;
  notice.fd_name = memfd_name(step);
  if (!notifier_.is_connected()) return false;
  UniqueFd fd(::memfd_create("checkpoint", MFD_CLOEXEC));
  if (!fd || !write_all(fd.get(), text_of(file)) || !notifier_.send(notice, fd.get())) return false;
  memfds_[step] = std::move(fd);
  return true;
}

void Staging::discard_locked(std::int64_t first_step, std::int64_t last_step) {
  while (true) {
    const auto next = memfds_.lower_bound(first_step);
    if (next == memfds_.end() || next->first > last_step) break;
    forget_memfd(memfd_name(next->first));
    memfds_.erase(next);
  }
  try {
    for (const std::int64_t step : steps_on_tmpfs()) {
      if (step >= first_step && step <= last_step) directory_.remove(step);
    }
  } catch (const IoError&) {
    remove_quietly(folder_);
  }
}

void Staging::forget_memfd(const std::string& name) const {
  Notice notice;
  notice.remove_fd = true;
  notice.fd_name = name;
  notifier_.send(notice);
}

std::vector<std::int64_t> Staging::steps_on_tmpfs() const {
  try {
    return folder_lock_ ? directory_.steps() : std::vector<std::int64_t>();
  } catch (const IoError&) {
    return {};
  }
}

std::string Staging::memfd_name(std::int64_t step) const { return fmt::format("{}-{}", name_, step); }

std::optional<fs::path> staging_parent(const CheckpointConfig& config) {
  if (config.staging == "off") return std::nullopt;
  return config.staging == "auto" ? "/dev/shm" : config.staging;
}

void discard_staged(const RunSettings& settings, const std::string& run_id) {
  if (const auto parent = staging_parent(settings.checkpoint))
    Staging(*parent, settings.output, run_id).discard(0, INT64_MAX);
}

}  // namespace trainer
