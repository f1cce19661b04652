#include "task/segmentation/mask_folder.h"

#include <set>

#include "base/csv.h"
#include "base/file_system.h"
#include "base/log.h"
#include "base/read_file.h"
#include "formats/dicom_writer.h"
#include "formats/same_format.h"
#include "image/crop.h"
#include "system/posix.h"
#include "system/text.h"
#include "task/segmentation/overlay.h"

namespace trainer {

namespace {

// A series' slices, or a file with the data files that share its name.
std::vector<fs::path> files_of_scan(const fs::path& scan) {
  if (fs::is_directory(scan)) {
    std::vector<fs::path> files = list_folder(scan);
    std::ranges::copy_if(dicom_candidates(scan), std::back_inserter(files),
                         [&](const fs::path& file) { return file.parent_path() != (scan / "x").parent_path(); });
    return files;
  }
  const std::string extension = lower_case(scan.extension().string());
  if (extension != ".hdr" && extension != ".mhd" && extension != ".nhdr") return {scan};
  auto files = list_folder(fs::absolute(scan).parent_path());
  const std::string stem = scan.stem().string() + ".";
  std::erase_if(files, [&](const fs::path& file) { return !file.filename().string().starts_with(stem); });
  return files;
}

// Each target's volume in millilitres, after a comma.
std::string volume_cells(const Mask& mask, const Grid& grid, const Labeling& labeling) {
  std::array<std::int64_t, ignored_class + 1> counts{};
  for (auto start = mask.voxels.begin(); start != mask.voxels.end();) {
    const auto end = std::find_if(start, mask.voxels.end(), [&](std::uint8_t index) { return index != *start; });
    counts[*start] += end - start;
    start = end;
  }
  std::string cells;
  for (const Target& target : labeling.targets) {
    std::int64_t voxels = 0;
    for (const int index : target.classes) voxels += counts[index];
    cells += fmt::format(",{:.9g}", static_cast<double>(voxels) * voxel_volume(grid.affine) / 1000);
  }
  return cells;
}

void store_result(const fs::path& path, std::string_view contents) {
  make_directories(real_file_system(), path.parent_path());
  write_durably(real_file_system(), path, contents);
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

fs::path MaskFolder::mask_path(const std::string& id, const fs::path& source) const {
  if (options_.format == "nifti") return path_ / (id + (is_2d() ? ".png" : ".nii.gz"));
  return path_ / (id + same_ending(source));
}

std::string MaskFolder::encode(const fs::path& source, const PreparedCase& prepared, const Labels& labels) const {
  if (options_.format == "nifti") return encode_mask(prepared.source_header, labels).contents;
  if (const std::string ending = same_ending(source); ending != ".dcm")
    return encode_mask_as(ending, prepared.source_header, prepared.source_grid, labels);
  DicomResult result{.source = source,
                     .series = {.wanted = options_.series},
                     .grid = prepared.source_grid,
                     .structures = {},
                     .version = options_.version};
  for (const Target& target : plan_.labeling.targets) {
    Structure& structure = result.structures.emplace_back(target.name, class_colour(target.painted));
    for (const int index : target.classes) structure.values.push_back(plan_.labeling.values[index]);
  }
  return options_.format == "rtstruct" ? encode_rtstruct(result, labels) : encode_dicom_seg(result, labels);
}

// "probabilities/ID/2_liver.nii.gz". The label's value keeps apart the classes whose names differ only in punctuation.
fs::path MaskFolder::map_path(const std::string& id, std::int64_t output) const {
  const Labeling& labeling = plan_.labeling;
  const std::int64_t index = output - (labeling.outputs() - std::ssize(labeling.targets));
  const Target target = index < 0 ? Target{.name = "background"} : labeling.targets[index];
  constexpr std::size_t longest_name = 100;
  std::string name = target.name.size() <= longest_name ? target.name : "class";
  std::ranges::replace_if(
      name, [](unsigned char letter) { return letter < 128 && std::isalnum(letter) == 0 && letter != '-'; }, '_');
  return path_ / "probabilities" / id /
         fmt::format("{}_{}{}", labeling.values[target.painted], name, is_2d() ? ".tif" : ".nii.gz");
}

bool MaskFolder::is_finished(const std::string& id, const std::vector<std::string>& files) const {
  const auto stored = read_small_file(stamp_path(id));
  if (!stored || !is_present(mask_path(id, files[0]))) return false;
  if (stored != stamp(files)) {
    log::warn("{}: is not the file that its mask was predicted from, so the mask is replaced.", files[0]);
    return false;
  }
  return (is_2d() || is_present(volumes_path(id))) && (!options_.preview || is_present(preview_path(id))) &&
         (!options_.probabilities || is_present(map_path(id, plan_.labeling.outputs() - 1)));
}

void MaskFolder::write_maps(const std::string& id, const PreparedCase& prepared,
                            std::vector<ProbabilityMap> maps) const {
  const Int3 shape = prepared.reoriented_grid().shape;
  for (std::int64_t output = 0; output < std::ssize(maps); ++output) {
    const bool is_background = output == 0 && plan_.labeling.activation == Activation::softmax;
    ProbabilityMap map = uncropped(std::move(maps[output]), prepared.crop.value_or(Box::whole(shape)), shape,
                                   is_background ? certainty : std::uint16_t{0});
    map = reorient(std::move(map), inverse(prepared.reorientation()));
    store_result(map_path(id, output), encode_probabilities(prepared.source_header, map).contents);
  }
}

void MaskFolder::write(const std::string& id, const fs::path& source, const std::string& stamp,
                       const PreparedCase& prepared, Segmentation result) const {
  const bool has_mask = read_small_file(stamp_path(id)) == stamp && is_present(mask_path(id, source));
  if (!has_mask) {  // what is there belongs to another scan
    for (const fs::path& old : {stamp_path(id), preview_path(id), map_path(id, 0).parent_path()})
      real_file_system().remove_all(old);
  }
  write_maps(id, prepared, std::move(result.maps));
  if (options_.preview) store_result(preview_path(id), draw_overlay(prepared, result.mask, 640));
  if (!is_2d()) store_result(volumes_path(id), volume_cells(result.mask, prepared.source_grid, plan_.labeling));
  if (has_mask) return;
  const Labels labels = to_source_labels(std::move(result.mask), prepared, plan_.labeling);
  store_result(mask_path(id, source), encode(source, prepared, labels));
  if (!result.probabilities.empty()) {
    store_result(path_ / (id + ".json"), to_pretty({{"probabilities", by_output(plan_.head, result.probabilities)}}));
  }
  store_result(stamp_path(id), stamp);
}

void MaskFolder::write_volumes() const {
  const fs::path folder = volumes_path("").parent_path();
  if (!is_present(folder)) return;
  std::string table = "case";
  for (const Target& target : plan_.labeling.targets) table += "," + to_csv_cell(target.name + "_ml");
  std::set<std::string> masks;
  for (const fs::path& entry : list_folder(path_)) {
    if (entry.extension() != ".json") masks.insert(scan_id(entry).value_or(entry.stem()));
  }
  for (const fs::path& entry : list_folder(folder)) {
    if (masks.contains(entry.filename())) table += "\n" + to_csv_name(entry.filename()) + read_file(entry);
  }
  write_if_changed(real_file_system(), path_ / "volumes.csv", to_csv_file(table + "\n"));
}

}  // namespace trainer
