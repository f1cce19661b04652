#include "base/audience.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "system/unique_fd.h"

namespace trainer {
namespace {

constexpr const char* access_list = "system.posix_acl_access";

// The umask can be read only by setting it, so that is done before any thread starts.
const mode_t usual_mode = []() noexcept {
  const mode_t mask = ::umask(0);
  ::umask(mask);
  return 0666U & ~mask;
}();

// Adds the limits of one file, or of one folder on the way to it.
void narrow(Audience& audience, const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return;
  const mode_t for_others = S_ISDIR(status.st_mode) ? S_IXOTH : S_IROTH;
  if ((status.st_mode & for_others) != 0) return;
  // With an access control list, the group's bits are a limit on that list, and not the group's own rights.
  const bool admits_group =
      (status.st_mode & (for_others << 3U)) != 0 && ::getxattr(path.c_str(), access_list, nullptr, 0) <= 0;
  if (!audience.is_limited) audience = {.is_limited = true, .owner = status.st_uid, .group = status.st_gid};
  if (audience.owner != status.st_uid) audience.owner.reset();
  if (audience.group != status.st_gid || !admits_group) audience.group.reset();
}

}  // namespace

Audience audience_of(const std::vector<std::string>& sources, const fs::path& copy) {
  std::error_code error;
  const fs::path place = fs::weakly_canonical(fs::absolute(copy), error);
  const auto holds_copy = [&](const fs::path& folder) {
    return folder == folder.root_path() || std::ranges::mismatch(folder, place).in1 == folder.end();
  };
  Audience audience;
  for (const std::string& source : sources) {
    for (fs::path path = fs::canonical(source, error); !error && !holds_copy(path); path = path.parent_path())
      narrow(audience, path);
  }
  return audience;
}

void limit_to(const Audience& audience, int file) {
  if (!audience.is_limited) return;
  const bool has_group = audience.group && ::fchown(file, static_cast<uid_t>(-1), *audience.group) == 0;
  ::fremovexattr(file, access_list);  // one that the folder handed down
  ::fchmod(file, usual_mode & (has_group ? 0660U : 0600U));
  if (audience.owner) std::ignore = ::fchown(file, *audience.owner, static_cast<gid_t>(-1));
}

void close_to_others(const Audience& audience, int file) {
  struct stat status{};
  if (::fstat(file, &status) != 0) return;
  const bool has_other_group = (status.st_mode & S_IRGRP) != 0 && audience.group != status.st_gid;
  if ((status.st_mode & S_IROTH) != 0 || has_other_group) limit_to(audience, file);
}

void create_for(const Audience& audience, const fs::path& path) {
  if (!audience.is_limited) return;
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  if (!file) throw IoError(path, "write", errno);
  limit_to(audience, file.get());
}

}  // namespace trainer
