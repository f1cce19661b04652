#pragma once

#include <memory>
#include <optional>

#include "formats/scan.h"
#include "formats/voxels.h"

namespace gdcm {
class DataSet;
}

namespace trainer {

// The attributes that we read, by their tags.
enum class Dicom : std::uint32_t {
  specific_character_set = 0x0008'0005,
  image_type = 0x0008'0008,
  sop_class_uid = 0x0008'0016,
  sop_instance_uid = 0x0008'0018,
  modality = 0x0008'0060,
  series_description = 0x0008'103e,
  referenced_series = 0x0008'1115,
  patient_id = 0x0010'0020,
  slice_thickness = 0x0018'0050,
  imager_pixel_spacing = 0x0018'1164,
  nominal_scanned_pixel_spacing = 0x0018'2010,
  study_uid = 0x0020'000d,
  series_uid = 0x0020'000e,
  series_number = 0x0020'0011,
  image_position = 0x0020'0032,
  image_orientation = 0x0020'0037,
  frame_of_reference_uid = 0x0020'0052,
  plane_position = 0x0020'9113,
  plane_orientation = 0x0020'9116,
  rows = 0x0028'0010,
  pixel_spacing = 0x0028'0030,
  rescale_intercept = 0x0028'1052,
  rescale_slope = 0x0028'1053,
  modality_lut = 0x0028'3000,
  pixel_measures = 0x0028'9110,
  pixel_value_transformation = 0x0028'9145,
  segmentation_type = 0x0062'0001,
  segments = 0x0062'0002,
  segment_number = 0x0062'0004,
  segment_label = 0x0062'0005,
  segment_identification = 0x0062'000a,
  referenced_segment_number = 0x0062'000b,
  maximum_fractional_value = 0x0062'000e,
  referenced_frames_of_reference = 0x3006'0010,
  rt_referenced_studies = 0x3006'0012,
  rt_referenced_series = 0x3006'0014,
  structure_set_rois = 0x3006'0020,
  roi_number = 0x3006'0022,
  referenced_frame_of_reference_uid = 0x3006'0024,
  roi_name = 0x3006'0026,
  roi_contours = 0x3006'0039,
  contours = 0x3006'0040,
  contour_geometric_type = 0x3006'0042,
  contour_data = 0x3006'0050,
  referenced_roi_number = 0x3006'0084,
  shared_functional_groups = 0x5200'9229,
  per_frame_functional_groups = 0x5200'9230,
};

// A data set, or an item of a sequence. An attribute that is missing is empty.
class DicomItem {
 public:
  DicomItem() = default;
  explicit DicomItem(std::shared_ptr<const gdcm::DataSet> data) : data_(std::move(data)) {}

  bool has(Dicom tag) const;
  std::string text(Dicom tag) const;             // as it is stored, without padding
  std::vector<double> numbers(Dicom tag) const;  // of a decimal or integer string; empty if one is no finite number
  std::optional<int> unsigned_short(Dicom tag) const;
  std::vector<DicomItem> items(Dicom tag) const;
  DicomItem first(Dicom tag) const;

 private:
  std::string_view value(Dicom tag) const;

  std::shared_ptr<const gdcm::DataSet> data_;
};

// The attributes of one frame: its own functional groups, the shared ones, or those of a file with a single frame.
struct DicomFrame {
  // The innermost of them that has this attribute, within the functional group `group`.
  DicomItem source_of(Dicom group, Dicom tag) const;
  std::vector<double> numbers(Dicom group, Dicom tag) const { return source_of(group, tag).numbers(tag); }

  DicomItem own;
  DicomItem shared;
  DicomItem file;
};

// A file's pixels, uncompressed, and with a byte or more for each.
struct DicomPixels {
  Bytes frame(std::int64_t index) const;

  Storage storage;  // of one frame, with GDCM's slope and intercept
  std::int64_t frames = 0;
  std::string bytes;
  std::optional<double> inversion;  // for MONOCHROME1: the sum of a stored value and its inverse
  Affine affine_lps{};              // as GDCM finds it, with its defaults; the third axis is not set
};

// A file, through GDCM. Calls throw BadFile, and no message has a word of the patient's attributes.
class DicomFile : public DicomItem {
 public:
  // Keeps the view.
  DicomFile(Bytes file, fs::path path);

  bool is_image() const { return is_image_; }
  std::vector<DicomFrame> frames() const;
  DicomPixels pixels() const;

  // A text of this file, from its character set.
  std::string to_utf8(const std::string& text) const;

 private:
  Bytes file_;
  fs::path path_;
  bool is_image_ = true;
};

}  // namespace trainer
