#pragma once

#include <string_view>

#include "base/error.h"
#include "system/unique_fd.h"

namespace trainer {

constexpr std::string_view scratch_prefix = ".trainer-scratch-";

// $TMPDIR, or else /tmp.
fs::path temporary_folder();

// A new folder that only this user can read, which lasts as long as this does. Throws Error.
class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& parent = temporary_folder());
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  UniqueFd lock_;
};

// Removes the scratch folders of processes that were killed, since they may hold scans. Every command starts with this.
void remove_abandoned_scratch(const fs::path& parent = temporary_folder());

}  // namespace trainer
