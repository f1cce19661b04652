#pragma once

#include <cstdlib>

#include "base/file_system.h"

namespace trainer {

// A new folder in $TMPDIR, which lasts as long as this does.
class ScratchFolder {
 public:
  ScratchFolder() {
    if (::mkdtemp(path_.data()) == nullptr) throw IoError(path_, "create the folder", errno);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { real_file_system().clean_up(path_); }

  fs::path path() const { return path_; }

 private:
  std::string path_ = fs::temp_directory_path() / "trainer-XXXXXX";
};

}  // namespace trainer
