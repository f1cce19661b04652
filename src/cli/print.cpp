#include "cli/print.h"

#include <unistd.h>

#include "base/error.h"
#include "system/posix.h"

namespace trainer {

void print(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text) && errno != EPIPE) throw IoError("standard output", "write", errno);
}

}  // namespace trainer
