#include "storage/folder_checks.h"

#include <array>

#include "base/file_system.h"
#include "base/random.h"
#include "base/scratch_folder.h"
#include "system/posix.h"
#include "system/topology.h"

namespace trainer {
namespace {

bool may_pass(const IoError& error) { return error.error_number() == EIO || error.error_number() == ESTALE; }

}  // namespace

void check_folder(const fs::path& folder, std::string_view key) {
  try {
    require_writable(folder);
  } catch (const IoError& error) {
    refuse_folder(error, key);
  }
}

void refuse_folder(const IoError& error, std::string_view key) {
  if (may_pass(error)) throw error;
  throw Error(ExitCode::bad_output, "{} Choose {} that user {} can write{}.", error.what(),
              key == "output" ? "an output folder" : fmt::format("a folder for {}", key), ::geteuid(),
              in_our_image() ? ", on a volume that is mounted without :ro" : "");
}

void probe_folder(const fs::path& folder) {
  FileSystem& files = real_file_system();
  const fs::path probe = folder / (std::string(scratch_prefix) + unique_name());
  const fs::path inner = probe / "folder";
  const std::array text{bytes_of(std::string_view("probe"))};
  std::string_view action = "create a file";
  try {
    for (const fs::path& path : {probe, inner}) files.create_directory(path);
    for (const char* name : {"old", "new"}) files.write_file(inner / name, text, Sync::no);
    action = "rename a file";
    files.rename(inner / "new", inner / "old");
    action = "append to a file";
    files.write_tail(inner / "old", text[0].size(), text[0], Sync::no);
    action = "shorten a file";
    files.write_tail(inner / "old", 1, {}, Sync::no);
    action = "rename a folder";
    files.rename(inner, probe / "renamed");
    action = "remove a file";
    files.remove_all(probe);
  } catch (const IoError& error) {
    files.clean_up(probe);
    if (error.is_full_disk() || may_pass(error) || error.error_number() == ENOENT)
      return;  // or the owner swept it away
    throw Error(
        ExitCode::bad_output,
        "{}: its file system cannot {}: {}. A run needs that, and bucket mounts such as Mountpoint for S3 lack it. "
        "Put output on a local disk, and set remote to s3://BUCKET/PREFIX to keep the run in a bucket.",
        folder, action, error_text(error.error_number()));
  }
}

}  // namespace trainer
