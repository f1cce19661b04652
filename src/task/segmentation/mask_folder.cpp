#include "task/segmentation/mask_folder.h"

#include <set>

#include "base/csv.h"
#include "base/file_system.h"
#include "base/log.h"
#include "base/read_file.h"
#include "formats/dicom/writer.h"
#include "formats/npy.h"
#include "formats/same_format.h"
#include "image/crop.h"
#include "system/text.h"
#include "task/segmentation/overlay.h"
#include "telemetry/json_lines.h"

namespace trainer {

namespace {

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

std::vector<Structure> structures_of(const Labeling& labeling) {
  std::vector<Structure> structures;
  for (const Target& target : labeling.targets) {
    Structure& structure = structures.emplace_back(target.name, class_colour(target.painted));
    for (const int index : target.classes) structure.values.push_back(labeling.values[index]);
  }
  return structures;
}

}  // namespace

std::optional<MaskFolder::Record> MaskFolder::read_record(const std::string& id) const {
  const fs::path path = folder_.case_records() / id;
  try {
    if (!is_present(path)) return std::nullopt;
    const Json stored = read_sealed(path);
    return Record{.source = stored.value("source", SourceIdentity()),
                  .volumes = stored.at("volumes"),
                  .was_forced = stored.value("forced", false),
                  .disagreement = number_in(stored, "disagreement")};
  } catch (const BadFile&) {
    return std::nullopt;  // so the scan is predicted again
  }
}

void MaskFolder::write_record(const std::string& id, const Record& record) const {
  make_directories(real_file_system(), folder_.case_records());
  write_durably(real_file_system(), folder_.case_records() / id,
                to_sealed({{"source", record.source},
                           {"volumes", record.volumes},
                           {"forced", record.was_forced},
                           {"disagreement", record.disagreement}}));
}

fs::path MaskFolder::mask_path(const std::string& id, const fs::path& source) const {
  if (is_for_numpy()) return folder_.root / (id + ".npy");
  if (options_.format == "nifti") return folder_.root / (id + (is_2d() ? ".png" : ".nii.gz"));
  return folder_.root / (id + (options_.format == "seg-nrrd" ? ".seg.nrrd" : same_ending(source)));
}

std::string MaskFolder::encode(const PredictedScan& scan, const Labels& labels) const {
  const PreparedCase& prepared = scan.prepared;
  if (is_for_numpy()) return encode_npy(labels);
  if (options_.format == "nifti") return encode_mask(prepared.source_header, labels).contents;
  if (options_.format == "seg-nrrd")
    return encode_slicer_segmentation(prepared.source_grid, labels, structures_of(plan_.labeling));
  if (const std::string ending = same_ending(scan.files[0]); ending != ".dcm")
    return encode_mask_as(ending, prepared.source_header, prepared.source_grid, labels);
  auto structures = structures_of(plan_.labeling);
  const DicomResult result{.source = scan.base,
                           .series = {.referenced_uid = scan.series_uid},
                           .grid = prepared.source_grid,
                           .structures = std::move(structures),
                           .version = options_.version};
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
  if (is_for_numpy()) return folder_.maps(id) / fmt::format("{}.npy", output);
  return folder_.maps(id) / fmt::format("{}_{}{}", labeling.values[target.painted], name, is_2d() ? ".tif" : ".nii.gz");
}

std::vector<fs::path> MaskFolder::extras(const std::string& id, bool asked_for) const {
  std::vector<fs::path> paths;
  if ((plan_.head.target != HeadType::none) == asked_for) paths.push_back(head_path(id));
  if (options_.preview == asked_for) paths.push_back(folder_.preview(id));
  for (std::int64_t output = 0; options_.probabilities == asked_for && output < plan_.labeling.outputs(); ++output)
    paths.push_back(map_path(id, output));
  return paths;
}

bool MaskFolder::needs_prediction(const std::string& id, const std::vector<std::string>& files) {
  std::optional<Record> record = read_record(id);
  const std::string stamps = record ? record->source.stamps : "";
  const bool is_same = record && is_same_source(files, record->source);
  if (record && (!is_same || record->source.stamps != stamps)) updates_[id] = is_same ? record : std::nullopt;

  std::vector<fs::path> due = extras(id, /*asked_for=*/true);
  const fs::path mask = mask_path(id, files[0]);
  if (is_same && is_present(mask)) {
    std::erase_if(due, [&](const fs::path& path) { return ledger_.lists(path); });
  } else {
    due.push_back(mask);
  }
  for (const fs::path& path : due) ledger_.require_replaceable(path);
  if (record && !is_same && !record->source.contents.empty() && is_present(mask))
    log::warn("{}: is not the file that its mask was predicted from, so the mask is replaced.", files[0]);
  return !due.empty() || (is_same && record->was_forced && !options_.force);
}

void MaskFolder::update_records() const {
  for (const auto& [id, record] : updates_) {
    // Claiming the folder for other settings has removed the records.
    if (record && is_present(folder_.case_records() / id)) write_record(id, *record);
    if (!record) real_file_system().remove_all(folder_.case_records() / id);
  }
}

void MaskFolder::write_maps(const PredictedScan& scan, std::vector<ProbabilityMap> maps, bool only_missing) const {
  const PreparedCase& prepared = scan.prepared;
  const Int3 shape = prepared.reoriented_grid().shape;
  for (std::int64_t output = 0; output < std::ssize(maps); ++output) {
    if (only_missing && ledger_.lists(map_path(scan.id, output))) continue;
    const bool is_background = output == 0 && plan_.labeling.activation == Activation::softmax;
    ProbabilityMap map = uncropped(std::move(maps[output]), prepared.crop.value_or(Box::whole(shape)), shape,
                                   is_background ? certainty : std::uint16_t{0});
    map = reorient(std::move(map), inverse(prepared.reorientation()));
    ledger_.write(map_path(scan.id, output),
                  is_for_numpy() ? encode_npy(map) : encode_probabilities(prepared.source_header, map).contents,
                  scan.audience);
  }
}

void MaskFolder::write(const PredictedScan& scan, Segmentation result) const {
  const auto& [id, files, identity, audience, prepared, base, series_uid] = scan;
  const fs::path mask = mask_path(id, files[0]);
  const auto before = read_record(id);
  const bool has_mask =
      before && !identity.contents.empty() && before->source.contents == identity.contents && is_present(mask);
  if (!has_mask) {
    real_file_system().remove_all(folder_.case_records() / id);
    for (const fs::path& outdated : extras(id, /*asked_for=*/false)) ledger_.remove(outdated);
  }
  const auto is_due = [&](const fs::path& path) { return !has_mask || !ledger_.lists(path); };

  write_maps(scan, std::move(result.maps), /*only_missing=*/has_mask);
  if (options_.preview && is_due(folder_.preview(id)))
    ledger_.write(folder_.preview(id), draw_overlay(prepared, result.draft.mask, plan_.labeling, 640), audience);
  if (!result.probabilities.empty() && is_due(head_path(id)))
    ledger_.write(head_path(id), to_pretty({{"probabilities", by_output(plan_.head, result.probabilities)}}), audience);
  if (has_mask) {
    if (before->was_forced && !options_.force)
      write_record(id, {.source = identity, .volumes = before->volumes, .disagreement = before->disagreement});
    return;
  }

  if (!is_2d() && !prepared.has_spacing)
    log::warn("{}: does not state its spacing along every axis, so volumes.csv gives it no volumes.", files[0]);
  const std::string volumes = prepared.has_spacing
                                  ? volume_cells(result.draft.mask, prepared.source_grid, plan_.labeling)
                                  : std::string(plan_.labeling.targets.size(), ',');
  const Labels labels = to_source_labels(std::move(result.draft.mask), prepared, plan_.labeling);
  ledger_.write(mask, encode(scan, labels), audience);
  write_record(
      id, {.source = identity, .volumes = volumes, .was_forced = options_.force, .disagreement = result.disagreement});
}

void MaskFolder::remove_outdated(const std::string& id, const std::vector<std::string>& files) const {
  if (read_record(id)) return;
  ledger_.remove(mask_path(id, files[0]));
  for (const bool asked_for : {false, true}) {
    for (const fs::path& path : extras(id, asked_for)) ledger_.remove(path);
  }
}

void MaskFolder::require_free_table() const {
  if (!is_2d()) ledger_.require_replaceable(folder_.volumes());
}

void MaskFolder::write_volumes(const Audience& audience) const {
  if (is_2d() || !is_present(folder_.case_records())) return;
  std::string table = "case";
  for (const Target& target : plan_.labeling.targets) table += "," + to_csv_cell(target.name + "_ml");
  std::set<std::string> masks;
  for (const fs::path& entry : list_folder(folder_.root)) {
    if (entry.extension() != ".json") masks.insert(scan_id(entry).value_or(entry.stem()));
  }
  std::map<std::string, Record> records;
  for (const std::string& id : masks) {
    if (auto record = read_record(id)) records.emplace(id, std::move(*record));
  }
  const bool is_ensemble =
      std::ranges::any_of(records, [](const auto& entry) { return entry.second.disagreement.has_value(); });
  if (is_ensemble) table += ",disagreement";
  for (const auto& [id, record] : records) {
    table += "\n" + to_csv_name(id) + record.volumes;
    if (is_ensemble) table += record.disagreement ? fmt::format(",{:.4f}", *record.disagreement) : ",";
  }
  ledger_.write(folder_.volumes(), to_csv_file(table + "\n"), audience);
}

}  // namespace trainer
