#include "formats/scan.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/file_system.h"
#include "base/read_file.h"
#include "formats/compression.h"
#include "formats/readers.h"
#include "image/geometry.h"
#include "system/text.h"

namespace trainer {
namespace {

std::string without_gz(std::string name) {
  if (lower_case(name).ends_with(".gz")) name.resize(name.size() - 3);
  return name;
}

Scan read_by_contents(const fs::path& path, Reading reading) {
  if (std::error_code ignored; fs::is_directory(path, ignored)) return read_dicom_series(path);
  if (lower_case(without_gz(path.filename())).ends_with(".img")) {
    const fs::path header = path.parent_path() / other_half(path, ".hdr");
    Scan scan = read_by_contents(header, reading);
    scan.parts.push_back(header);
    return scan;
  }

  const Inflated contents = gunzip_if_needed(read_file(path), path);
  const Bytes file = contents.bytes;
  if (is_dicom(file, path)) return read_dicom_slice(file, path);  // first, since its preamble may be another format's
  if (is_nifti(file)) return read_nifti(file, path);
  if (text_of(file).starts_with("NRRD000")) return read_nrrd(file, path);
  if (is_2d_image(file)) return read_2d_image(file, path, reading);
  if (is_metaimage(file)) return read_metaimage(file, path);
  if (text_of(file).starts_with("version https://git-lfs")) {
    throw BadFile(path, "is a Git LFS pointer, not the scan. Run git lfs pull.");
  }
  if (file.empty()) throw BadFile(path, "is empty. Copy or download it again.");
  throw BadFile(path,
                "is damaged, or is none of NIfTI, Analyze, NRRD, MetaImage, DICOM, PNG, JPEG and TIFF. Copy it again; "
                "for a raw data file, name its header instead.");
}

}  // namespace

std::optional<std::string> scan_id(const fs::path& path) {
  const std::string name = path.filename();
  for (const std::string_view ending :
       {".nii.gz", ".nii", ".hdr.gz", ".hdr", ".seg.nrrd", ".nrrd", ".seg.nhdr", ".nhdr", ".mha", ".mhd"}) {
    if (lower_case(name).ends_with(ending)) return name.substr(0, name.size() - ending.size());
  }
  return std::nullopt;
}

std::optional<std::string> image_2d_id(const fs::path& path) {
  constexpr std::array endings{".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".heic"};
  if (std::ranges::count(endings, lower_case(path.extension().string())) == 0) return std::nullopt;
  return path.stem();
}

MaskFile encode_mask(Bytes header, const Labels& labels) {
  if (text_of(header) == image_2d_header) return {.ending = ".png", .contents = encode_png(labels)};
  return {.ending = ".nii.gz", .contents = encode_labels(header, labels)};
}

MaskFile encode_probabilities(Bytes header, const ProbabilityMap& map) {
  if (text_of(header) == image_2d_header) return {.ending = ".tif", .contents = encode_tiff(map)};
  return {.ending = ".nii.gz", .contents = encode_nifti(header, map)};
}

bool is_dicom_folder(const fs::path& path) {
  constexpr int most_files_tried = 20;
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return false;
  for (int tried = 0; const fs::path& entry : list_folder(path)) {
    if (lower_case(entry.extension().string()) == ".dcm") return true;
    if (!fs::is_regular_file(entry, ignored) || scan_id(entry) || ++tried > most_files_tried) continue;
    std::string start(132, '\0');
    if (::read(open_to_read(entry).get(), start.data(), start.size()) > 0 && is_dicom(bytes_of(start), entry))
      return true;
  }
  return false;
}

std::string read_part(const fs::path& path, const fs::path& name, Scan& scan) {
  const fs::path part = find_in_any_case(path.parent_path() / name);
  if (!is_present(part)) throw BadFile(path, "its voxels are in {}, which is missing. Copy both files.", name);
  scan.parts.push_back(part);
  return read_file(part);
}

fs::path other_half(const fs::path& path, std::string_view ending) {
  const std::string plain = fs::path(without_gz(path.filename())).replace_extension(ending);
  const bool zipped = without_gz(path) != path;
  for (const std::string& name : {zipped ? plain + ".gz" : plain, zipped ? plain : plain + ".gz"}) {
    if (const fs::path found = find_in_any_case(path.parent_path() / name); is_present(found)) return found.filename();
  }
  throw BadFile(path, "is half of a pair, and {} is missing. Copy both files.", plain);
}

Scan read_as_stored(const fs::path& path, Reading reading) {
  Scan scan = read_by_contents(path, reading);
  if (!is_usable(scan.grid.affine)) {
    throw BadFile(path,
                  "its spacing or directions are zero or not finite, so its voxels have no position. Fix the header.");
  }
  if (scan.header.empty()) scan.header = header_for(scan.grid);
  return scan;
}

Scan read_scan(const fs::path& path, Reading reading) {
  Scan scan = read_as_stored(path, reading);
  std::int64_t not_finite = 0;
  for (float& voxel : scan.image.voxels) {
    if (std::isfinite(voxel)) continue;
    voxel = 0;
    ++not_finite;
  }
  if (not_finite > 0) {
    scan.warnings.push_back(fmt::format("{}: {} voxels are NaN or infinite, and are read as 0.", path, not_finite));
  }
  return scan;
}

}  // namespace trainer
