#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "system/unique_fd.h"
#include "system/units.h"

namespace trainer {

// Locks a file that exists, until the descriptor is closed. It is empty if that failed. Nobody is kept from the text.
UniqueFd try_to_lock(const fs::path& path);

// Whether a process has done so, as far as this machine can see. Throws IoError.
bool is_locked(const fs::path& path);

// The kernel's lock on a folder's `.lock` file, which is released when its process ends, however it ends.
class FolderLock {
 public:
  enum class State { ours, theirs, unsupported };

  // Creates the folder, and locks nothing yet. Throws Error.
  explicit FolderLock(const fs::path& folder);

  State try_lock();

  // Writes this process's name into the file, and `token` below it.
  void sign(const std::string& token) const;

  // Equal for two processes only if one kernel judges between their locks. Other machines may not see a lock.
  std::string scope() const;

 private:
  fs::path path_;
  UniqueFd fd_;
};

// What the last process to sign a folder's lock file wrote there. Both are empty if none did.
struct LockSignature {
  std::string holder;
  std::string token;
};
LockSignature read_signature(const fs::path& folder);

// "process 12 on gpu3, since 2026-01-31 12:00:00 UTC".
std::string describe_this_process();

// Who has the lock now, as far as this machine can see.
std::optional<std::string> holder_of(const fs::path& folder);

class InUse : public Error {
 public:
  // `holder` may be empty.
  InUse(std::string_view place, const std::string& holder);
};

// For a command that only adds files to a folder. A run needs OwnedFolder instead. Throws Error if another process
// keeps the lock for a second.
FolderLock lock_folder(const fs::path& folder);

}  // namespace trainer
