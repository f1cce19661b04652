#include <algorithm>
#include <cmath>

#include "base/read_file.h"
#include "formats/dicom_slice.h"
#include "formats/readers.h"
#include "image/geometry.h"
#include "system/text.h"

// Slices to a volume.
namespace trainer {
namespace {

double height_along(const Affine& first, const DicomSlice& slice) {
  double height = 0;
  for (int row = 0; row < 3; ++row) height += first[row][2] * slice.affine_lps[row][3];
  return height;
}

void require_one_stack(const std::vector<DicomSlice>& slices, const fs::path& folder) {
  const DicomSlice& first = slices.front();
  const auto plane = [](const DicomSlice& slice) {
    Grid grid{.shape = slice.image.shape, .affine = slice.affine_lps};
    for (auto& row : grid.affine) row[3] = 0;
    return grid;
  };
  for (const DicomSlice& slice : slices) {
    const char* difference = same_grid(plane(first), plane(slice)) ? nullptr : "differ in size, spacing or direction";
    if (slice.series != first.series) difference = "belong to different series";
    if (difference == nullptr) continue;
    throw BadFile(folder, "{} and {} {}. Keep one series in a folder, without its localizer.", first.path.filename(),
                  slice.path.filename(), difference);
  }
}

// The step runs from one slice's corner to the next, so a tilted gantry gives a sheared grid with each voxel in place.
Affine place_stack(const std::vector<DicomSlice>& slices, const fs::path& folder) {
  const Affine& first = slices.front().affine_lps;
  Affine affine = first;
  if (slices.size() == 1) return affine;
  for (int row = 0; row < 3; ++row) {
    affine[row][2] = (slices.back().affine_lps[row][3] - first[row][3]) / static_cast<double>(slices.size() - 1);
  }
  const double step = std::hypot(affine[0][2], affine[1][2], affine[2][2]);
  std::vector<double> gaps;
  double worst = 0;
  for (std::size_t i = 1; i < slices.size(); ++i) {
    if (gaps.emplace_back(height_along(first, slices[i]) - height_along(first, slices[i - 1])) < 1e-3) {
      throw BadFile(folder, "{} and {} have the same slice position. Keep one copy, time point or echo in a folder.",
                    slices[i - 1].path.filename(), slices[i].path.filename());
    }
    for (int row = 0; row < 3; ++row) {
      const double expected = first[row][3] + (affine[row][2] * static_cast<double>(i));
      worst = std::max(worst, std::abs(slices[i].affine_lps[row][3] - expected));
    }
  }
  if (worst > 0.1 * step) {
    throw BadFile(
        folder,
        "its slices are unevenly spaced, from {:.3g} to {:.3g} mm apart, so one would be placed {:.3g} mm off. "
        "Add the missing slices, or resample the series with dcm2niix.",
        std::ranges::min(gaps), std::ranges::max(gaps), worst);
  }
  return affine;
}

Scan stack(std::vector<DicomSlice> slices, const fs::path& source) {
  if (slices.empty()) throw BadFile(source, "holds no DICOM image. Name a scan's file, or the folder of its slices.");
  require_one_stack(slices, source);
  const Affine plane = slices.front().affine_lps;
  if (!is_usable(plane)) throw BadFile(slices.front().path, "its position or direction is damaged. Copy it again.");
  std::ranges::stable_sort(slices, {}, [&](const DicomSlice& slice) { return height_along(plane, slice); });

  Scan scan;
  if (!std::ranges::all_of(slices, &DicomSlice::has_geometry)) {
    scan.warnings.push_back(fmt::format(
        "{}: lacks PixelSpacing or ImageOrientationPatient, so 1 mm or axial slices are assumed. Export it with both.",
        source));
  }
  const Int3 shape{slices[0].image.shape[0], slices[0].image.shape[1], std::ssize(slices)};
  scan.grid = {.shape = shape, .affine = flip_lps(place_stack(slices, source))};
  scan.stored_shape.assign(shape.begin(), shape.end());
  const Real3 spacing = spacing_of(scan.grid);
  scan.stored_spacing.assign(spacing.begin(), spacing.begin() + (shape[2] > 1 ? 3 : 2));
  scan.image.shape = shape;
  scan.image.channels = 1;
  scan.image.voxels.reserve(static_cast<std::size_t>(product(shape)));
  for (DicomSlice& slice : slices) {
    const Image image = std::move(slice.image);
    scan.image.voxels.insert(scan.image.voxels.end(), image.voxels.begin(), image.voxels.end());
  }
  return scan;
}

// Files that archives and viewers leave beside the slices. Any other must be a slice, or the series would lose one.
bool is_companion(const fs::path& path) {
  const std::string name = lower_case(path.filename().native());
  const auto has = [&](std::string_view ending) { return name.ends_with(ending); };
  return std::ranges::any_of(split("dicomdir license version readme .txt .md .xml .json .csv .db .ini .pdf .html", ' '),
                             has);
}

}  // namespace

bool is_dicom(Bytes file, const fs::path& path) {
  if (file.size() >= 132 && text_of(file).substr(128, 4) == "DICM") return true;
  const bool starts_with_a_tag = text_of(file).starts_with(std::string_view("\x08\0", 2));  // old, with no preamble
  return starts_with_a_tag && !scan_id(path);
}

Scan read_dicom_slice(Bytes file, const fs::path& path) {
  std::vector<DicomSlice> slices;
  if (auto slice = decode_dicom_slice(file, path)) slices.push_back(std::move(*slice));
  return stack(std::move(slices), path);
}

Scan read_dicom_series(const fs::path& folder) {
  std::vector<DicomSlice> slices;
  std::vector<std::string> parts;
  std::vector<fs::path> strangers;
  std::int64_t voxels = 0;
  for (const fs::path& path : list_folder(folder)) {
    if (std::error_code ignored; is_companion(path) || scan_id(path) || fs::is_directory(path, ignored)) continue;
    const std::string file = read_file(path);
    parts.push_back(path);
    if (!is_dicom(bytes_of(file), path)) {
      strangers.push_back(path);
    } else if (auto slice = decode_dicom_slice(bytes_of(file), path)) {
      voxels += product(slices.emplace_back(std::move(*slice)).image.shape);
    }
    if (voxels > most_voxels || std::ssize(slices) > longest_axis) {
      throw BadFile(folder, "has over {} voxels or {} slices. Keep one series in a folder.", most_voxels, longest_axis);
    }
  }
  if (!slices.empty() && !strangers.empty()) {
    throw BadFile(strangers[0], "is not DICOM, but is among a series' slices. Copy it again, or move it away.");
  }
  Scan scan = stack(std::move(slices), folder);
  scan.parts = std::move(parts);
  return scan;
}

}  // namespace trainer
