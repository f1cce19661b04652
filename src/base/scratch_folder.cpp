#include "base/scratch_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>

#include "base/file_system.h"
#include "system/posix.h"

namespace trainer {
namespace {

// A scratch folder's process holds the lock on this file, which the kernel releases however that process ends.
constexpr const char* in_use_name = ".in-use";

}  // namespace

fs::path temporary_folder() { return environment_variable("TMPDIR").value_or("/tmp"); }

ScratchFolder::ScratchFolder(const fs::path& parent) {
  std::string name = parent / fmt::format("{}XXXXXX", scratch_prefix);
  if (::mkdtemp(name.data()) == nullptr) {
    throw Error(ExitCode::bad_output, "{}{}", IoError(parent, "create a folder there", errno).what(),
                parent == temporary_folder() ? " Set TMPDIR to a folder that has room for temporary files." : "");
  }
  path_ = name;
  // The file gets its name only once it is locked, so that no other process finds it free.
  const fs::path unlocked = temporary_name(path_ / in_use_name);
  lock_.reset(::open(unlocked.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (::flock(lock_.get(), LOCK_EX) == 0) std::ignore = ::rename(unlocked.c_str(), (path_ / in_use_name).c_str());
}

ScratchFolder::~ScratchFolder() {
  lock_.reset();  // NFS would keep an open file, and so its folder
  real_file_system().clean_up(path_);
}

void remove_abandoned_scratch(const fs::path& parent) {
  for (const std::string& name : list_names(parent)) {
    if (!name.starts_with(scratch_prefix)) continue;
    const UniqueFd lock(::open((parent / name / in_use_name).c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (lock && ::flock(lock.get(), LOCK_EX | LOCK_NB) == 0) real_file_system().clean_up(parent / name);
  }
}

}  // namespace trainer
