#include "dataset/case_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "base/spelling.h"
#include "formats/dicom_structures.h"
#include "image/geometry.h"

namespace trainer {
namespace {

void require_same_grid(const fs::path& path, const Grid& grid, const fs::path& other_path, const Grid& other) {
  if (same_grid(grid, other)) return;
  throw BadFile(path, "is on a different grid from {}: {}, versus {}. Resample it to that grid, or fix its header.",
                other_path, describe(grid), describe(other));
}

template <class Source>
void take_notes(DecodedCase& decoded, const Source& source) {
  std::ranges::copy(source.warnings, std::back_inserter(decoded.warnings));
  std::ranges::copy(source.parts, std::back_inserter(decoded.parts));
}

LabelScan to_ras_axes(LabelScan mask) {
  const Orientation orientation = to_ras(mask.grid);
  mask.labels = reorient(std::move(mask.labels), orientation);
  mask.grid = reorient(mask.grid, orientation);
  return mask;
}

// A mask need not repeat a TIFF stack's spacing, and may have copied a header that is not believed.
LabelScan read_mask_of(const Scan& scan, const fs::path& path, const LabelNames& names) {
  LabelScan mask = read_labels(path, names);
  const bool is_unplaced = !mask.has_position && !scan.has_position && mask.grid.shape == scan.grid.shape;
  if (is_unplaced || (scan.stated_grid && same_grid(mask.grid, *scan.stated_grid))) mask.grid = scan.grid;
  return mask;
}

}  // namespace

DecodedCase decode_case(const std::vector<std::string>& images, const std::string& label, const LabelNames& names,
                        const std::string& series, Numerics numerics, bool fills_slices) {
  std::optional<DicomStructures> structures;
  if (!label.empty() && dicom_kind(label) == DicomKind::structures) structures.emplace(label);
  SeriesChoice choice = structures ? structures->reference() : SeriesChoice();
  choice.wanted = series;
  DecodedCase decoded;
  for (const std::string& path : images) {
    Scan scan = read_scan(path, Reading::intensities, choice);
    if (numerics == Numerics::legacy) forget_stack_spacing(scan);
    take_notes(decoded, scan);
    const Orientation orientation = to_ras(scan.grid);
    Image image = reorient(std::move(scan.image), orientation);
    if (decoded.image.channels == 0) {
      decoded.source_grid = scan.grid;
      decoded.header = scan.header;
      decoded.grid = reorient(scan.grid, orientation);
      decoded.is_regridded = scan.stated_grid.has_value();
      decoded.has_orientation = scan.has_orientation;
      decoded.has_spacing = scan.has_spacing;
      decoded.patient = scan.patient;
      decoded.image = std::move(image);
      if (!label.empty())
        decoded.mask = to_ras_axes(structures ? structures->rasterize(scan, names, fills_slices)
                                              : read_mask_of(scan, label, names));
      continue;
    }
    require_same_grid(path, reorient(scan.grid, orientation), images[0], decoded.grid);
    decoded.image.channels += image.channels;
    if (decoded.image.channels > most_channels || decoded.image.channels > most_voxels / product(image.shape)) {
      throw BadFile(path, "gives its case more than {} channels or {} voxels. Use fewer channels or a smaller scan.",
                    most_channels, most_voxels);
    }
    decoded.image.voxels.insert(decoded.image.voxels.end(), image.voxels.begin(), image.voxels.end());
  }
  if (label.empty()) return decoded;
  fit_to_grid(decoded.mask, label, decoded.grid, images[0]);
  take_notes(decoded, decoded.mask);
  return decoded;
}

void set_axis_order(DecodedCase& decoded, AxisOrder order, const std::string& file_axes) {
  if (order == AxisOrder::ras) return;
  const Orientation back = between_codes("RAS", file_axes.empty() ? axis_codes(decoded.source_grid) : file_axes);
  decoded.image = reorient(std::move(decoded.image), back);
  decoded.mask.labels = reorient(std::move(decoded.mask.labels), back);
  decoded.grid = decoded.mask.grid = reorient(decoded.source_grid, to_axes(decoded.source_grid, order, file_axes));
}

LabelScan read_ras_labels(const fs::path& path, const LabelNames& names) {
  return to_ras_axes(read_labels(path, names));
}

void fit_to_grid(LabelScan& mask, const fs::path& path, const Grid& grid, const fs::path& other) {
  const auto corner = mask.segments.empty() || mask.goes_by_name ? std::nullopt : place_within(mask.grid, grid);
  if (!corner) return require_same_grid(path, mask.grid, other, grid);
  const Int3& part = mask.labels.shape;
  Labels whole(grid.shape, 1);
  for (std::int64_t z = 0; z < part[2]; ++z) {
    for (std::int64_t y = 0; y < part[1]; ++y) {
      std::copy_n(&mask.labels.voxels[offset_of(part, 0, y, z)], part[0],
                  &whole.voxels[offset_of(whole.shape, (*corner)[0], (*corner)[1] + y, (*corner)[2] + z)]);
    }
  }
  mask.labels = std::move(whole);
  mask.grid = grid;
}

std::vector<int> classes_together(const std::vector<int>& values, const std::map<int, int>& codes) {
  std::set<int> classes;
  for (const int value : values) classes.insert(codes.contains(value) ? codes.at(value) : -1);
  if (classes.contains(ignored_class)) return {ignored_class};
  if (classes.size() > 1) classes.erase(0);
  return {classes.begin(), classes.end()};
}

std::map<int, int> classes_of_values(const LabelScan& mask, const LabelCoding& coding, const fs::path& path) {
  std::map<int, int> codes = coding.classes;
  if (mask.goes_by_name) {
    codes = {{0, 0}};
    for (const auto& [value, name] : mask.segments) {
      const auto named = coding.names.find(name_key(name));
      if (named == coding.names.end() || !coding.classes.contains(named->second))
        throw BadFile(path, "has \"{}\", which is no class of the run. Restore the mask.", name);
      codes[value] = coding.classes.at(named->second);
    }
  }
  const auto counts = mask.overlaps.empty() ? std::map<int, std::int64_t>() : count_values(mask.labels);
  for (const auto& [value, members] : mask.overlaps) {
    if (!counts.contains(value)) continue;  // more was painted over all of it
    const std::vector<int> classes = classes_together(members, codes);
    const auto overlap = std::ranges::find(coding.overlaps, classes, &Target::classes);
    if (classes[0] < 0 || (classes.size() > 1 && overlap == coding.overlaps.end())) {
      throw BadFile(path, "its labels {} overlap, which no mask of the run did. Give each voxel one of them.",
                    fmt::join(members, " and "));
    }
    codes[value] = classes.size() == 1 ? classes[0] : overlap->painted;
  }
  return codes;
}

Mask to_classes(const Labels& labels, const std::map<int, int>& codes, const fs::path& path) {
  std::vector<int> class_of(largest_label + 1, -1);
  for (const auto& [value, index] : codes) class_of[value] = index;
  Mask mask(labels.shape, 1);
  std::ranges::transform(labels.voxels, mask.voxels.begin(), [&](std::uint16_t value) {
    if (class_of[value] < 0) {
      throw BadFile(path, "{} voxels have label {}, but the run's labels are {}. Fix the mask.",
                    std::ranges::count(labels.voxels, value), value, fmt::join(std::views::keys(codes), ", "));
    }
    return static_cast<std::uint8_t>(class_of[value]);
  });
  return mask;
}

std::map<int, std::int64_t> count_values(const Labels& labels) {
  std::map<int, std::int64_t> counts;
  for (auto start = labels.voxels.begin(); start != labels.voxels.end();) {
    const auto end = std::find_if(start, labels.voxels.end(), [&](std::uint16_t value) { return value != *start; });
    counts[*start] += end - start;
    start = end;
  }
  return counts;
}

}  // namespace trainer
