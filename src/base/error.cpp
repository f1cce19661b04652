#include "base/error.h"

#include "system/cgroup.h"
#include "system/posix.h"

namespace trainer {

IoError::IoError(const fs::path& path, std::string_view action, int error_number)
    : Error(ExitCode::io_error, "{}: cannot {}: {}.", path, action, error_text(error_number)),
      error_number_(error_number) {}

Error out_of_threads() {
  return {ExitCode::cannot_continue,
          "cannot start another thread or process: {}, or lower train.threads and data.workers.",
          describe_task_limit(Cgroup())};
}

std::string first_line(const std::exception& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(0, message.find('\n')));
}

void require_known_format(const fs::path& path, int found, int newest_known) {
  if (found > newest_known) {
    throw Error(ExitCode::bad_data,
                "{}: has format version {}, and this release reads up to {}. Use the release that wrote it.", path,
                found, newest_known);
  }
}

}  // namespace trainer
