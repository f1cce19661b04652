#pragma once

#include "base/json.h"
#include "checkpoint/run_folder.h"
#include "system/unique_fd.h"

namespace trainer {

// last_exit.json. From the start it says that the process was killed with no recorded cause; whoever knows more
// overwrites that: this process as it ends, and then the init, which sees crashes and OOM kills too.
class ExitFile {
 public:
  explicit ExitFile(const RunFolder& folder);

  // What the file said of the start before this one; null if nothing.
  const Json& previous() const { return previous_; }

  void write(ExitCode code, std::string_view reason) const;

 private:
  Json previous_;
  UniqueFd file_;
};

// Null if there is none, or it is damaged.
Json read_last_exit(const RunFolder& folder);

}  // namespace trainer
