#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace trainer {

// Who may read a copy of patient data: nobody who cannot read its source.
struct Audience {
  bool is_limited = false;          // if not, the umask decides, as for any file
  std::optional<uid_t> owner = {};  // of the source, who is given the copy where this process may do that
  std::optional<gid_t> group = {};  // that may read the source
};

// For a copy of `sources` at `copy`. The permissions of the sources' folders count too, except for the folders that
// also hold the copy. A source that does not exist limits nothing.
Audience audience_of(const std::vector<std::string>& sources, const fs::path& copy);

// Gives an open file the audience's permissions. A file system that has no permissions, and another
// user's file, are left as they are.
void limit_to(const Audience& audience, int file);

// The same for a file that may have been closed on purpose, so only if it is open to more than the audience.
void close_to_others(const Audience& audience, int file);

// Creates an empty file for the audience, so that what is written into it later is never open to others. Throws
// IoError.
void create_for(const Audience& audience, const fs::path& path);

}  // namespace trainer
