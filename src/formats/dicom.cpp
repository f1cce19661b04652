#include <algorithm>
#include <cmath>

#include "base/checksum.h"
#include "base/read_file.h"
#include "base/spelling.h"
#include "formats/dicom_file.h"
#include "formats/dicom_series.h"
#include "formats/readers.h"
#include "image/geometry.h"
#include "system/text.h"

// Slices to a volume.
namespace trainer {
namespace {

struct DicomSlice {
  fs::path path;
  Affine affine_lps;  // its third axis is the unit normal
  Image image;        // after slope and intercept
  bool has_spacing = true;
  bool has_orientation = true;
};

std::vector<double> pixel_spacing_of(const DicomFrame& frame) {
  for (const Dicom tag : {Dicom::pixel_spacing, Dicom::imager_pixel_spacing, Dicom::nominal_scanned_pixel_spacing}) {
    const std::vector<double> spacing = frame.numbers(Dicom::pixel_measures, tag);
    if (spacing.size() == 2 && std::ranges::min(spacing) > 0) return spacing;
  }
  return {};
}

// GDCM reads only the attributes that a SOP class should have, and only the first frame's. Where it agrees with what a
// frame states, its own rounding stays, since a stored run has checksums of that.
DicomSlice place_frame(const DicomFrame& frame, const Affine& by_gdcm, const fs::path& path) {
  const std::vector<double> spacing = pixel_spacing_of(frame);
  const std::vector<double> directions = frame.numbers(Dicom::plane_orientation, Dicom::image_orientation);
  const std::vector<double> position = frame.numbers(Dicom::plane_position, Dicom::image_position);
  DicomSlice slice{.path = path,
                   .affine_lps = by_gdcm,
                   .image = {},
                   .has_spacing = !spacing.empty(),
                   .has_orientation = directions.size() == 6};
  const Real3 steps = spacing_of({.shape = {}, .affine = by_gdcm});
  const auto correct = [](double& value, double stated, double tolerance) {
    value = std::abs(value - stated) > tolerance ? stated : value;
  };
  for (int row = 0; row < 3; ++row) {
    for (int axis = 0; axis < 2; ++axis) {
      const double direction = slice.has_orientation ? directions[(3 * axis) + row] : by_gdcm[row][axis] / steps[axis];
      const double step = slice.has_spacing ? spacing[1 - axis] : steps[axis];
      correct(slice.affine_lps[row][axis], direction * step, 1e-4 * step);
    }
    if (position.size() == 3) correct(slice.affine_lps[row][3], position[row], 1e-6);
  }
  set_normal(slice.affine_lps);
  return slice;
}

// Anonymisers give every patient the same word.
std::string patient_of(const DicomFile& file) {
  const std::string id = file.text(Dicom::patient_id);
  const auto placeholders = split("0 anon anonymous anonymized anonymised deidentified unknown none na removed", ' ');
  std::string key = loose_key(id);
  std::erase(key, ' ');
  return key.empty() || std::ranges::count(placeholders, key) > 0 ? "" : checksum(id);
}

void add_frames(Bytes bytes, const fs::path& path, std::vector<DicomSlice>& slices, Scan& scan) {
  const DicomFile file(bytes, path);
  const auto refuse_structures = [&] {
    return BadFile(path,
                   "is a DICOM SEG or RTSTRUCT, which is read as the mask of a series. To inspect it, pass --label and "
                   "--image SERIES.");
  };
  if (file.has(Dicom::roi_contours)) throw refuse_structures();
  if (!file.is_image()) return;
  const DicomPixels pixels = file.pixels();
  if (file.has(Dicom::segments) && pixels.frames > 1) throw refuse_structures();
  std::vector<DicomFrame> frames = file.frames();
  if (pixels.frames == 1) frames.resize(1);  // a frame that was cut from a longer file may keep the others' groups
  if (std::ssize(frames) != pixels.frames) {
    throw BadFile(path, "holds {} frames, but gives a position to {}, as a cine loop does. Convert it with dcm2niix.",
                  pixels.frames, file.has(Dicom::per_frame_functional_groups) ? frames.size() : 0);
  }
  const Int3& shape = pixels.storage.shape;
  size_in_bytes({.shape = {shape[0], shape[1], std::ssize(slices) + pixels.frames}}, path);
  if (slices.empty()) {
    scan.patient = patient_of(file);
    scan.series_uid = file.text(Dicom::series_uid);
    scan.frame_of_reference = file.text(Dicom::frame_of_reference_uid);
    if (pixels.inversion)
      scan.warnings.push_back(fmt::format("{}: is MONOCHROME1, so its values are inverted, as in ITK.", path));
    if (file.has(Dicom::modality_lut))
      scan.warnings.push_back(fmt::format("{}: its modality LUT is not applied.", path));
  }
  for (std::int64_t index = 0; const DicomFrame& frame : frames) {
    Storage storage = pixels.storage;
    const DicomItem rescale = frame.source_of(Dicom::pixel_value_transformation, Dicom::rescale_slope);
    const std::vector<double> slope = rescale.numbers(Dicom::rescale_slope);
    const std::vector<double> intercept = rescale.numbers(Dicom::rescale_intercept);
    if (slope.size() == 1 && intercept.size() == 1 && slope[0] != 0)
      std::tie(storage.slope, storage.intercept) = std::pair(slope[0], intercept[0]);
    if (pixels.inversion) storage.intercept += *pixels.inversion * std::exchange(storage.slope, -storage.slope);
    slices.emplace_back(place_frame(frame, pixels.affine_lps, path)).image =
        decode_voxels(pixels.frame(index++), storage, path);
  }
}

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
    if (same_grid(plane(first), plane(slice))) continue;
    throw BadFile(folder, "{} and {} differ in size, spacing or direction. Keep one stack of slices in a folder.",
                  first.path.filename(), slice.path.filename());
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

Scan stack(std::vector<DicomSlice> slices, Scan scan, const fs::path& source) {
  if (slices.empty()) throw BadFile(source, "holds no DICOM image. Name a scan's file, or the folder of its slices.");
  require_one_stack(slices, source);
  const Affine plane = slices.front().affine_lps;
  if (!is_usable(plane)) throw BadFile(slices.front().path, "its position or direction is damaged. Copy it again.");
  std::ranges::stable_sort(slices, {}, [&](const DicomSlice& slice) { return height_along(plane, slice); });

  if (!std::ranges::all_of(slices, &DicomSlice::has_spacing))
    scan.warnings.push_back(fmt::format("{}: lacks PixelSpacing, so 1 mm is assumed. Export it with that.", source));
  if (slices.size() > 1 && !std::ranges::all_of(slices, &DicomSlice::has_orientation))
    scan.warnings.push_back(
        fmt::format("{}: lacks ImageOrientationPatient, so axial slices are assumed. Export it with that.", source));
  scan.has_orientation = std::ranges::all_of(slices, &DicomSlice::has_orientation);
  scan.has_spacing = slices.size() > 1 && std::ranges::all_of(slices, &DicomSlice::has_spacing);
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

}  // namespace

Scan read_dicom_file(Bytes file, const fs::path& path) {
  Scan scan;
  std::vector<DicomSlice> slices;
  add_frames(file, path, slices, scan);
  return stack(std::move(slices), std::move(scan), path);
}

Scan read_dicom_series(const fs::path& folder, const SeriesChoice& choice) {
  DicomSeries series = find_series(folder, choice);
  Scan scan;
  scan.warnings = std::move(series.warnings);
  scan.parts = std::move(series.parts);
  std::vector<DicomSlice> slices;
  for (const fs::path& path : series.files) add_frames(bytes_of(read_file(path, usable_memory())), path, slices, scan);
  return stack(std::move(slices), std::move(scan), folder);
}

}  // namespace trainer
