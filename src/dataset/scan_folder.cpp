#include "dataset/scan_folder.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "base/file_system.h"
#include "base/log.h"
#include "base/read_file.h"
#include "config/load.h"
#include "formats/scan.h"
#include "system/text.h"

namespace trainer {
namespace {

std::vector<FoundScan> find_scans_or_cases(const fs::path& folder, std::string_view kits_part) {
  const auto part_of = [&](const fs::path& place) -> std::optional<FoundScan> {
    for (const FoundScan& scan : find_scans(place)) {
      if (lower_case(scan.id) == kits_part) return FoundScan{.id = fs::canonical(place).filename(), .path = scan.path};
    }
    return std::nullopt;
  };
  if (const auto own = part_of(folder)) return {*own};
  std::vector<FoundScan> scans = find_scans(folder);
  if (scans.empty() && is_dicom_folder(folder)) return {{.id = fs::canonical(folder).filename(), .path = folder}};
  std::vector<fs::path> others = list_folder(folder);
  for (const fs::path& entry : others) {
    if (const auto part = fs::is_directory(entry) ? part_of(entry) : std::nullopt) {
      scans.push_back({.id = entry.filename(), .path = part->path});
    }
  }
  for (const char* name : {"dataset", "data"}) {
    const fs::path inner = find_in_any_case(folder / name);
    if (scans.empty() && fs::is_directory(inner)) return find_scans_or_cases(inner, kits_part);
  }
  return scans;
}

bool holds_results(const fs::path& folder, const fs::path& output) {
  std::error_code ignored;
  return fs::equivalent(folder, output, ignored) || is_present(folder / ".predict") || is_present(folder / ".model");
}

// Adds the scans, or the 2D images, in the subfolders of `folder` that are not scans themselves.
void add_from_subfolders(const fs::path& folder, const fs::path& output, bool as_2d, std::vector<FoundScan>& found,
                         std::set<fs::path>& seen) {
  std::set<fs::path> taken;
  for (const FoundScan& scan : found) {
    const bool is_of_kits = lower_case(scan_id(scan.path).value_or("")) == "imaging";  // whose folder has masks too
    taken.insert({scan.path, is_of_kits ? scan.path.parent_path() : scan.path});
  }
  for (const fs::path& entry : list_folder(folder)) {
    std::error_code ignored;
    if (!fs::is_directory(entry, ignored) || taken.contains(entry) || entry.filename() == "lost+found" ||
        holds_results(entry, output))
      continue;
    if (!seen.insert(fs::canonical(entry)).second) continue;  // links can lead in a circle
    std::vector<FoundScan> inner = as_2d ? find_2d_images(entry) : find_scans_or_cases(entry, "imaging");
    add_from_subfolders(entry, output, as_2d, inner, seen);
    static const RE2 masks("(labels?|masks?|seg(mentation)?s?|gt|ground.?truths?|annotations?)(t[rs]|val?|[-_ ].*)?");
    if (!inner.empty() && RE2::FullMatch(lower_case(entry.filename().native()), masks))
      throw BadFile(entry, "looks like a folder of masks, not of scans. Name the folder of the scans after --input.");
    std::ranges::copy_if(inner, std::back_inserter(found),
                         [&](const FoundScan& scan) { return !taken.contains(scan.path); });
  }
}

void name_after_folders_where_alike(std::vector<FoundScan>& found, const fs::path& top) {
  std::map<std::string, std::set<fs::path>> folders;
  for (const FoundScan& scan : found) folders[scan.id].insert(scan.path.parent_path());
  for (FoundScan& scan : found) {
    if (folders.at(scan.id).size() == 1) continue;
    scan.id = (scan.path.parent_path() / scan.id).lexically_relative(top).lexically_normal();
    std::ranges::replace(scan.id, '/', '_');
  }
}

}  // namespace

std::vector<FoundScan> find_dicom_files(const fs::path& folder, DicomKind kind) {
  std::vector<FoundScan> files;
  for (const fs::path& entry : list_folder(folder)) {
    const bool has_ending = lower_case(entry.extension().string()) == ".dcm";
    if (dicom_kind(entry) == kind) files.push_back({.id = has_ending ? entry.stem() : entry.filename(), .path = entry});
  }
  return files;
}

std::vector<FoundScan> find_scans(const fs::path& folder) {
  std::vector<FoundScan> scans = find_dicom_files(folder, DicomKind::volume);
  for (const fs::path& entry : list_folder(folder)) {
    if (const auto id = scan_id(entry)) {
      scans.push_back({.id = *id, .path = entry});
    } else if (is_dicom_folder(entry)) {
      scans.push_back({.id = entry.filename(), .path = entry});
    }
  }
  return scans;
}

std::vector<FoundScan> find_2d_images(const fs::path& folder) {
  std::vector<FoundScan> images;
  for (const fs::path& entry : list_folder(folder)) {
    if (const auto id = image_2d_id(entry)) images.push_back({.id = *id, .path = entry});
  }
  return images;
}

std::vector<fs::path> find_2d_images_below(const fs::path& folder) {
  std::vector<fs::path> images;
  std::set<fs::path> seen;  // links can lead in a circle
  std::size_t others = 0;
  for (std::vector pending{folder}; !pending.empty();) {
    const fs::path next = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(fs::canonical(next)).second) continue;
    for (fs::path& entry : list_folder(next)) {
      if (image_2d_id(entry)) {
        images.push_back(std::move(entry));
      } else if (std::error_code ignored; fs::is_directory(entry, ignored)) {
        pending.push_back(std::move(entry));
      } else {
        ++others;
      }
    }
  }
  if (others > 0 && !images.empty()) log::warn("skipping {} files of {} that are not images", others, folder);
  std::ranges::sort(images);
  return images;
}

std::optional<NumberedChannel> channel_of(const std::string& id) {
  constexpr std::size_t digits = 4;
  if (id.size() <= digits + 1 || id[id.size() - digits - 1] != '_') return std::nullopt;
  const auto number = parse_number<unsigned>(id.substr(id.size() - digits));
  if (!number) return std::nullopt;
  return NumberedChannel{.id = id.substr(0, id.size() - digits - 1), .number = static_cast<int>(*number)};
}

std::string pairing_key(const std::string& id) {
  std::string key = lower_case(id);
  for (const std::string_view word : {"segmentation", "volume", "image", "label", "mask", "img", "seg", "gt"}) {
    if (key.size() <= word.size()) continue;
    if (key.starts_with(word)) {
      key.erase(0, word.size());
    } else if (key.ends_with(word)) {
      key.resize(key.size() - word.size());
    }
  }
  const auto first = key.find_first_not_of("_-. ");
  return first == std::string::npos ? key : key.substr(first, key.find_last_not_of("_-. ") + 1 - first);
}

std::optional<std::string> match_id(const std::string& name, const std::vector<std::string>& ids) {
  const std::string plain = channel_of(name).value_or(NumberedChannel{.id = name}).id;
  for (const auto spell : {+[](const std::string& id) { return lower_case(id); }, &pairing_key}) {
    for (const std::string& wanted : {spell(name), spell(plain)}) {
      if (std::ranges::count(ids, wanted, spell) == 1) return *std::ranges::find(ids, wanted, spell);
    }
  }
  return std::nullopt;
}

std::map<std::string, std::vector<std::string>> list_scans(const fs::path& path, std::string_view flag,
                                                           std::int64_t channels, const fs::path& output) {
  if (!is_present(path)) throw BadFile(path, "does not exist. Check the path after {}.{}", flag, mount_advice(path));
  std::vector<FoundScan> found{{.id = scan_id(path).value_or(path.stem()), .path = path}};
  if (fs::is_directory(path)) found = find_scans_or_cases(path, channels > 0 ? "imaging" : "segmentation");
  const auto search_below = [&](bool as_2d) {
    if (output.empty() || !fs::is_directory(path) || (found.size() == 1 && found[0].path == path)) return;
    std::set seen{fs::canonical(path)};
    add_from_subfolders(path, output, as_2d, found, seen);
    name_after_folders_where_alike(found, path);
  };
  search_below(/*as_2d=*/false);
  if (found.empty()) {
    found = find_2d_images(path);
    search_below(/*as_2d=*/true);
  }
  if (found.empty()) {
    throw BadFile(
        path, "{} needs NIfTI, NRRD, MetaImage or 2D image files, or folders of DICOM slices, and there is none here.",
        flag);
  }
  std::ranges::stable_sort(found, {}, &FoundScan::id);
  if (const auto twin = std::ranges::adjacent_find(found, {}, &FoundScan::id); twin != found.end()) {
    throw BadFile(twin[1].path, "has the same name as {}, so their masks would too. Rename or move one.", twin->path);
  }
  const bool numbered = std::ranges::all_of(found, [&](const FoundScan& scan) {
    const auto channel = channel_of(scan.id);
    return channel && channel->number < channels;
  });
  std::map<std::string, std::vector<std::string>> scans;
  for (const FoundScan& scan : found) scans[numbered ? channel_of(scan.id).value().id : scan.id].push_back(scan.path);
  for (const auto& [id, files] : scans) {
    if (id.empty() || id == "." || id == "..")
      throw BadFile(files[0], "has no name besides its ending and its channel's number. Rename it.");
  }
  return scans;
}

std::vector<std::string> all_files(const std::map<std::string, std::vector<std::string>>& scans) {
  std::vector<std::string> files;
  for (const auto& [id, own] : scans) std::ranges::copy(own, std::back_inserter(files));
  return files;
}

}  // namespace trainer
