#include "run/trust.h"

#include <sys/stat.h>

#include "system/posix.h"

namespace trainer {
namespace {

// Whoever made an archive cannot know the inode that its folder will get.
std::string trust_mark(const RunFolder& folder, const Plan& plan) {
  struct stat status{};
  if (::stat((folder.root / ".").c_str(), &status) != 0) throw IoError(folder.root, "look it up", errno);
  return fmt::format("{} {}\n", status.st_ino, plan.script);
}

}  // namespace

void mark_as_trusted(FileSystem& files, const RunFolder& folder, const Plan& plan) {
  write_if_changed(files, folder.trust(), trust_mark(folder, plan));
}

void require_trusted(const RunFolder& folder, const Plan& plan) {
  if (plan.script.empty() || read_small_file(folder.trust()) == trust_mark(folder, plan)) return;
  throw Error(ExitCode::usage,
              "{}: is a TorchScript network, which is code that could do anything on this machine, and its folder was "
              "not trained here. If you trust where it came from, pass --trust-network.",
              folder.script());
}

}  // namespace trainer
