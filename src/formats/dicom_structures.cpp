#include "formats/dicom_structures.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include "base/read_file.h"
#include "base/spelling.h"
#include "base/statistics.h"
#include "formats/readers.h"
#include "image/contours.h"
#include "image/geometry.h"

namespace trainer {
namespace {

constexpr double voxel_tolerance = 0.25;

std::optional<int> whole_number(const DicomItem& item, Dicom tag) {
  const std::vector<double> numbers = item.numbers(tag);
  return numbers.size() == 1 && std::abs(numbers[0]) < 1e9 ? std::optional(static_cast<int>(numbers[0])) : std::nullopt;
}

bool is_closed(const DicomItem& contour) { return contour.text(Dicom::contour_geometric_type).starts_with("CLOSED"); }

// Contours by tenths of a slice. A set, because a repeated contour must not cancel itself.
using Planes = std::map<std::int64_t, std::set<Contour>>;

// As contours do that were never interpolated, or were drawn on thicker slices. A structure in a few pieces does not.
bool skips_slices(const Planes& planes) {
  std::int64_t gaps = 0;
  for (auto plane = planes.begin(); plane != planes.end() && std::next(plane) != planes.end(); ++plane)
    gaps += std::next(plane)->first - plane->first >= 15 ? 1 : 0;
  return gaps >= 2 && 3 * gaps >= std::ssize(planes);
}

// Gives each slice between two drawn ones the nearer one's contours. A gap that is much wider than most parts two
// pieces.
void fill_skipped_slices(Planes& planes) {
  std::vector<std::int64_t> drawn;
  std::ranges::copy(std::views::keys(planes), std::back_inserter(drawn));
  std::vector<std::int64_t> gaps;
  for (std::size_t i = 1; i < drawn.size(); ++i) {
    if (drawn[i] - drawn[i - 1] >= 15) gaps.push_back(drawn[i] - drawn[i - 1]);
  }
  const double widest = 2 * percentile(gaps, 0.5);
  const auto slice_of = [](std::int64_t tenths) { return std::llround(static_cast<double>(tenths) / 10); };
  for (std::size_t i = 1; i < drawn.size(); ++i) {
    const auto [below, above] = std::pair(drawn[i - 1], drawn[i]);
    for (auto z = slice_of(below) + 1; z < slice_of(above) && static_cast<double>(above - below) <= widest; ++z)
      planes[10 * z] = planes.at(20 * z <= below + above ? below : above);
  }
}

// The frame of reference whose structures are read: the scan's if any has that, and otherwise the first structure's.
std::string frame_to_read(const std::vector<DicomItem>& rois, const std::string& of_scan) {
  const auto frame_of = [](const DicomItem& roi) { return roi.text(Dicom::referenced_frame_of_reference_uid); };
  return rois.empty() || std::ranges::count(rois, of_scan, frame_of) > 0 ? of_scan : frame_of(rois[0]);
}

// The voxel of a frame's first pixel, and the steps along a row and down a column.
struct FramePlace {
  Int3 origin{};
  std::array<Int3, 2> steps{};
};

// None unless each pixel falls on a voxel of its own.
std::optional<FramePlace> place_on(const Affine& lps, const DicomFrame& frame, const Int3& shape) {
  const std::vector<double> spacing = frame.numbers(Dicom::pixel_measures, Dicom::pixel_spacing);
  const std::vector<double> directions = frame.numbers(Dicom::plane_orientation, Dicom::image_orientation);
  const std::vector<double> position = frame.numbers(Dicom::plane_position, Dicom::image_position);
  if (spacing.size() != 2 || directions.size() != 6 || position.size() != 3) return std::nullopt;
  const Real3 origin = to_voxel(lps, {position[0], position[1], position[2]});
  FramePlace place;
  for (int axis = 0; axis < 2; ++axis) {
    const auto length = static_cast<double>(std::max<std::int64_t>(shape[axis] - 1, 1));
    Real3 corner{};
    for (int row = 0; row < 3; ++row)
      corner[row] = position[row] + (length * spacing[1 - axis] * directions[(3 * axis) + row]);
    corner = to_voxel(lps, corner);
    double voxels_per_pixel = 0;
    for (int i = 0; i < 3; ++i) {
      const double first = std::round(origin[i]);
      const double step = std::round((corner[i] - origin[i]) / length);
      const bool fits = std::abs(origin[i] - first) < voxel_tolerance &&
                        std::abs(corner[i] - first - (step * length)) < voxel_tolerance;
      if (!fits || std::abs(first) > 1e9 || std::abs(step) > 1) return std::nullopt;
      place.origin[i] = static_cast<std::int64_t>(first);
      place.steps.at(axis)[i] = static_cast<std::int64_t>(step);
      voxels_per_pixel += std::abs(step);
    }
    if (voxels_per_pixel != 1) return std::nullopt;
  }
  return place;
}

}  // namespace

DicomStructures::DicomStructures(fs::path path)
    : path_(std::move(path)), bytes_(read_file(path_, usable_memory())), file_(bytes_of(bytes_), path_) {}

SeriesChoice DicomStructures::reference() const {
  if (file_.has(Dicom::segments)) {
    return {.referenced_uid = file_.first(Dicom::referenced_series).text(Dicom::series_uid),
            .frame_of_reference = file_.text(Dicom::frame_of_reference_uid)};
  }
  const DicomItem study = file_.first(Dicom::referenced_frames_of_reference).first(Dicom::rt_referenced_studies);
  return {.referenced_uid = study.first(Dicom::rt_referenced_series).text(Dicom::series_uid),
          .frame_of_reference = file_.first(Dicom::structure_set_rois).text(Dicom::referenced_frame_of_reference_uid)};
}

// Anonymisers and converters often renew one of the two UIDs, so either is enough.
void DicomStructures::check_reference(const Scan& scan, LabelScan& result) const {
  if (scan.series_uid.empty()) return;  // it is no DICOM series
  const SeriesChoice own = reference();
  if (own.referenced_uid == scan.series_uid) return;
  if (own.frame_of_reference.empty() || own.frame_of_reference != scan.frame_of_reference) {
    throw BadFile(path_,
                  "belongs to another scan: neither its series nor its frame of reference is the image's. Put it with "
                  "the series that it was drawn on.");
  }
  result.warnings.push_back(fmt::format(
      "{}: refers to another series than the image's, but is used, since their frame of reference agrees.", path_));
}

LabelScan DicomStructures::rasterize(const Scan& scan, const LabelNames& names, bool fills_slices) const {
  LabelScan result{.grid = scan.grid, .labels = Labels(scan.grid.shape, 1), .goes_by_name = true};
  const bool is_seg = file_.has(Dicom::segments);
  if (!is_seg && !file_.has(Dicom::roi_contours))
    throw BadFile(path_, "is truncated, or lists no structures. Export it again.");
  check_reference(scan, result);
  std::multimap<std::optional<int>, DicomItem> drawings;
  for (const DicomItem& roi : file_.items(Dicom::roi_contours))
    drawings.emplace(whole_number(roi, Dicom::referenced_roi_number), roi);

  const bool takes_all = std::ranges::all_of(names, [](const auto& entry) { return entry.second == 0; });
  const std::string frame = frame_to_read(file_.items(Dicom::structure_set_rois), scan.frame_of_reference);
  Values values;
  for (const DicomItem& item : file_.items(is_seg ? Dicom::segments : Dicom::structure_set_rois)) {
    const auto number = is_seg ? item.unsigned_short(Dicom::segment_number) : whole_number(item, Dicom::roi_number);
    if (is_seg && number == 0) continue;  // a label map's background
    const std::string name = file_.to_utf8(item.text(is_seg ? Dicom::segment_label : Dicom::roi_name));
    if (!number || !values.emplace(*number, 0).second || values.size() > 10'000)
      throw BadFile(path_, "its structure \"{}\" has no number of its own. Export it again.", name);
    const auto [first, end] = drawings.equal_range(number);
    const auto known = names.find(name_key(name));
    if (known != names.end() && known->second == 0) continue;
    if (const std::string own = item.text(Dicom::referenced_frame_of_reference_uid); !own.empty() && own != frame) {
      result.skipped.push_back(name + " (drawn on another scan)");
      continue;
    }
    const bool is_drawn = is_seg || std::any_of(first, end, [](const auto& roi) {
                            return std::ranges::any_of(roi.second.items(Dicom::contours), is_closed);
                          });
    if (!is_drawn || name.empty() || (known == names.end() && !takes_all)) {
      result.skipped.push_back(name + (is_drawn ? "" : " (no closed contour)"));
      continue;
    }
    const int value = values[*number] = static_cast<int>(values.size());
    result.segments[value] = name;
    for (auto roi = first; roi != end; ++roi) paint_contours(roi->second, value, fills_slices, result);
  }
  for (const auto& [number, roi] : drawings) {
    if (!number || !values.contains(*number))
      throw BadFile(path_, "has contours of a structure that it does not list. Export it again.");
  }
  if (is_seg) paint_frames(values, result);
  return result;
}

void DicomStructures::paint_frames(const Values& values, LabelScan& result) const {
  const DicomPixels pixels = file_.pixels();
  const std::vector<DicomFrame> frames = file_.frames();
  if (std::ssize(frames) != pixels.frames)
    throw BadFile(path_, "describes {} of its {} frames. Export it again.", frames.size(), pixels.frames);
  const std::string type = file_.text(Dicom::segmentation_type);
  const float threshold =
      type == "FRACTIONAL"
          ? static_cast<float>(file_.unsigned_short(Dicom::maximum_fractional_value).value_or(UINT8_MAX)) / 2
          : 0;
  if (type == "FRACTIONAL")
    result.warnings.push_back(fmt::format("{}: is fractional, so a voxel counts if it is over one half.", path_));
  const Affine lps = flip_lps(result.grid.affine);
  const Int3& shape = pixels.storage.shape;
  const Int3& whole = result.grid.shape;
  for (std::int64_t index = 0; const DicomFrame& frame : frames) {
    const Image stored = decode_voxels(pixels.frame(index++), {.shape = shape, .type = pixels.storage.type}, path_);
    const auto place = place_on(lps, frame, shape);
    const auto segment = frame.source_of(Dicom::segment_identification, Dicom::referenced_segment_number)
                             .unsigned_short(Dicom::referenced_segment_number);
    for (std::int64_t i = 0; i < std::ssize(stored.voxels); ++i) {
      if (stored.voxels[i] <= threshold) continue;
      const auto value =
          values.find(type == "LABELMAP" ? static_cast<int>(std::min(stored.voxels[i], 1e6F)) : segment.value_or(-1));
      if (value == values.end()) throw BadFile(path_, "its frame {} belongs to no segment. Export it again.", index);
      if (value->second == 0) continue;
      Int3 at{-1, -1, -1};
      for (int axis = 0; axis < 3 && place; ++axis) {
        at[axis] =
            place->origin[axis] + (i % shape[0] * place->steps[0][axis]) + (i / shape[0] * place->steps[1][axis]);
      }
      if (std::ranges::min(at) < 0 || !std::ranges::equal(at, whole, std::less())) {
        throw BadFile(path_,
                      "its frame {} does not lie on the voxels of its image, which has {}. Export it on the series' "
                      "own grid, and check that no slice is missing.",
                      index, describe(result.grid));
      }
      result.paint(offset_of(whole, at[0], at[1], at[2]), value->second, path_);
    }
  }
}

void DicomStructures::paint_contours(const DicomItem& roi, int value, bool fills_slices, LabelScan& result) const {
  const Affine lps = flip_lps(result.grid.affine);
  const Int3& shape = result.grid.shape;
  const std::string& name = result.segments.at(value);
  Planes planes;
  std::set<std::string_view> losses;
  for (const DicomItem& item : roi.items(Dicom::contours)) {
    if (!is_closed(item)) {
      losses.insert("has points or open contours, which are not used");
      continue;
    }
    const std::vector<double> data = item.numbers(Dicom::contour_data);
    if (data.empty() || data.size() % 3 != 0 || std::ranges::any_of(data, [](double mm) { return std::abs(mm) > 1e6; }))
      throw BadFile(path_, "a contour of \"{}\" is damaged. Export it again.", name);
    Contour contour;
    std::vector<double> heights;
    for (std::size_t i = 0; i < data.size(); i += 3) {
      const auto [x, y, z] = to_voxel(lps, {data[i], data[i + 1], data[i + 2]});
      contour.push_back({x, y});
      heights.push_back(z);
      if (std::min({x, y, z}) < -1 || x > static_cast<double>(shape[0]) || y > static_cast<double>(shape[1]))
        losses.insert("reaches beyond the scan, and is cut there");
    }
    const auto [low, high] = std::ranges::minmax(heights);
    if (high - low > 2 * voxel_tolerance)
      throw BadFile(
          path_,
          "a contour of \"{}\" does not lie in a slice of its image. Put it with the series that it was drawn on.",
          name);
    const double height = std::clamp(std::midpoint(low, high), -2.0, static_cast<double>(shape[2] + 1));
    const bool is_on_slice = std::abs(height - std::round(height)) <= voxel_tolerance;
    if (!is_on_slice) losses.insert("has contours between slices, which go to the nearest");
    planes[std::llround(10 * (is_on_slice ? std::round(height) : height))].insert(std::move(contour));
  }
  if (skips_slices(planes) && !fills_slices) {
    losses.insert("is drawn on only some slices, and this run began with background between them. Start a new one");
  } else if (skips_slices(planes)) {
    fill_skipped_slices(planes);
    losses.insert("is drawn on only some slices, so each slice between takes the nearest contour");
  }
  for (const auto& [tenths, contours] : planes) {
    const std::int64_t z = std::llround(static_cast<double>(tenths) / 10);
    if (z < 0 || z >= shape[2]) {
      losses.insert("reaches beyond the scan, and is cut there");
      continue;
    }
    fill_contours({contours.begin(), contours.end()}, shape[0], shape[1],
                  [&](std::int64_t x, std::int64_t y) { result.paint(offset_of(shape, x, y, z), value, path_); });
  }
  for (const std::string_view loss : losses)
    result.warnings.push_back(fmt::format("{}: its structure \"{}\" {}.", path_, name, loss));
}

}  // namespace trainer
