#include "cli/scan_folder.h"

#include "base/file_system.h"
#include "base/log.h"
#include "base/read_file.h"
#include "config/load.h"
#include "formats/scan.h"

namespace trainer {

std::map<std::string, fs::path> list_scans(const fs::path& path, std::string_view flag) {
  if (!is_present(path)) throw BadFile(path, "does not exist. Check the path after {}.{}", flag, mount_advice(path));
  std::map<std::string, fs::path> scans;
  std::vector<fs::path> others;
  for (const fs::path& entry : fs::is_directory(path) ? list_folder(path) : std::vector{path}) {
    const auto id = scan_id(entry);
    if (!id) {
      others.push_back(entry);
    } else if (const auto [first, fresh] = scans.emplace(*id, entry); !fresh) {
      throw BadFile(entry, "has the same name as {}, so their masks would too. Rename or move one.", first->second);
    }
  }
  if (scans.empty()) throw BadFile(path, "{} needs .nii or .nii.gz files, and there is none here.", flag);
  if (!others.empty())
    log::info("passing over {} entries that are not NIfTI files, such as {}", others.size(), others[0]);
  return scans;
}

}  // namespace trainer
