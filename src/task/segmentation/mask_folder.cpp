#include "task/segmentation/mask_folder.h"

#include "base/file_system.h"
#include "base/log.h"
#include "base/read_file.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer {

namespace {

// A series' slices, or a file with the data files that share its name.
std::vector<fs::path> files_of_scan(const fs::path& scan) {
  if (fs::is_directory(scan)) return list_folder(scan);
  const std::string extension = lower_case(scan.extension().string());
  if (extension != ".hdr" && extension != ".mhd" && extension != ".nhdr") return {scan};
  auto files = list_folder(fs::absolute(scan).parent_path());
  const std::string stem = scan.stem().string() + ".";
  std::erase_if(files, [&](const fs::path& file) { return !file.filename().string().starts_with(stem); });
  return files;
}

}  // namespace

std::string MaskFolder::stamp(const std::vector<std::string>& files) {
  std::string text;
  try {
    for (const fs::path file : files) {
      for (const fs::path& part : files_of_scan(file)) {
        const FileStamp stamp = stamp_of(part);
        text += fmt::format("{} {}\n", stamp.size, stamp.modified_ns);
      }
    }
  } catch (const Error&) {
    return "";  // the decoder says what is wrong
  }
  return text;
}

bool MaskFolder::is_finished(const std::string& id, const std::vector<std::string>& files) const {
  const auto stored = read_small_file(stamp_path(id));
  if (!stored || (!is_present(path_ / (id + ".nii.gz")) && !is_present(path_ / (id + ".png")))) return false;
  if (stored == stamp(files)) return true;
  log::warn("{}: is not the file that its mask was predicted from, so the mask is replaced.", files[0]);
  return false;
}

void MaskFolder::write(const std::string& id, const std::string& stamp, const MaskFile& mask,
                       const Json& probabilities) const {
  FileSystem& files = real_file_system();
  write_durably(files, path_ / (id + mask.ending), mask.contents);
  if (!probabilities.empty())
    write_durably(files, path_ / (id + ".json"), to_pretty({{"probabilities", probabilities}}));
  make_directories(files, stamp_path(id).parent_path());
  write_durably(files, stamp_path(id), stamp);
}

}  // namespace trainer
