#include "report/current_run.h"

#include <unistd.h>

#include <array>

#include "system/topology.h"

namespace trainer {
namespace {

// A link takes no room, so it can be made on a full tmpfs. Containers can share /dev/shm, but not their host name.
fs::path link_to_current_run() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return fmt::format("/dev/shm/trainer-run-{}", host.data());
}

}  // namespace

void note_current_run(const RunFolder& folder) {
  if (!in_container()) return;
  std::error_code ignored;
  fs::remove(link_to_current_run(), ignored);
  fs::create_symlink(folder.root, link_to_current_run(), ignored);
}

std::optional<RunFolder> current_run() {
  std::error_code error;
  const fs::path target = fs::read_symlink(link_to_current_run(), error);
  return error ? std::nullopt : std::optional(RunFolder{target});
}

}  // namespace trainer
