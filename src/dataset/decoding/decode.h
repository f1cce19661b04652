#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/box.h"
#include "config/labeling.h"
#include "config/plan.h"
#include "dataset/decoding/label_geometry.h"
#include "dataset/decoding/scan_traits.h"
#include "formats/labels.h"

// The work that opens users' scans. It runs in decoder processes, so its arguments and results travel as JSON.
// Faults of the scans are BadFile and IoError; any other Error is not theirs.
namespace trainer {

// What planning needs to know about a case.
struct Fingerprint {
  Box box_for(Crop crop) const;

  // The body in a CT, and otherwise all that is not zero.
  Box subject() const { return box_for(channels.at(0).is_hounsfield ? Crop::body : Crop::nonzero); }

  // Its shape once it is cropped and resampled.
  Int3 prepared_shape(const Preprocessing& plan) const;

  // For a fingerprint along its file's own axes, as in Preprocessing::file_axes.
  void turn_to(const std::string& file_axes);

  std::string checksum;
  std::string image_checksum;  // of its voxels alone, in whichever format and orientation; empty if it is blank
  Int3 shape{};                // along the job's axes, like all that follows
  Real3 spacing{};
  Box nonzero;  // what each crop would keep
  Box body;
  Box labelled;                               // round the foreground
  std::vector<float> lowest;                  // of each channel
  std::vector<std::vector<float>> quantiles;  // for each channel, evenly spread over the foreground's values
  std::map<int, std::int64_t> values;         // in the mask, with their voxel counts
  std::map<int, LabelGeometry> geometry;      // of each of those values
  std::map<int, std::string> segments;        // their names, if the mask has any
  std::set<std::vector<int>> overlaps;        // the values that some voxel has together; each counts it
  bool goes_by_name = false;                  // as in LabelScan, until the case is checked against its dataset
  std::vector<std::string> skipped;           // as in LabelScan
  std::vector<std::string> parts;             // the other files that were read
  std::vector<std::string> warnings;
  bool is_picture = false;  // a 2D image; the cache stores it under this name
  FirstChannel first_channel = FirstChannel::not_one_hot;
  std::vector<ChannelTraits> channels = {};
  bool has_orientation = false;
  std::string axes = {};              // the codes of the axes that it is along
  std::string patient = {};           // as in Scan
  std::vector<float> thumbnail = {};  // of the subject, if it has a mask
};
TRAINER_JSON(Fingerprint, checksum, image_checksum, shape, spacing, nonzero, body, labelled, lowest, quantiles, values,
             geometry, segments, overlaps, goes_by_name, skipped, parts, warnings, is_picture, first_channel, channels,
             has_orientation, axes, patient, thumbnail)

struct FingerprintJob {
  std::vector<std::string> images;
  std::string label;  // empty for an image to classify
  std::map<std::string, int> segment_values;
  std::vector<int> not_foreground;  // values
  bool with_quantiles = false;
  AxisOrder orientation = AxisOrder::ras;
  bool is_scan_to_classify = false;
  std::vector<std::string> series = {};  // as in CaseSource
  bool reads_stack_spacing = true;       // as in Preprocessing, like the next
  bool converts_units = true;
};
TRAINER_JSON(FingerprintJob, images, label, segment_values, not_foreground, with_quantiles, orientation,
             is_scan_to_classify, series, reads_stack_spacing, converts_units)

Fingerprint fingerprint_case(const FingerprintJob& job);

// Throws BadFile, naming `image`, if a scan's spacing is so far from the planned one that one of them must be wrong.
void require_plausible_spacing(const fs::path& image, const Int3& shape, const Real3& spacing,
                               const Preprocessing& plan);

struct PrepareJob {
  std::vector<std::string> images;
  std::string label;     // empty for a scan to predict, like the checksum
  std::string checksum;  // that the case must still have
  Preprocessing preprocessing;
  LabelCoding coding;
  std::string destination;
  std::vector<std::string> series = {};
  InputProfile profile = {};  // that a scan to predict must fit
};
TRAINER_JSON(PrepareJob, images, label, checksum, preprocessing, coding, destination, series, profile)

struct PrepareResult {
  std::vector<std::string> warnings;
  std::vector<std::string> parts;  // the other files that were read
  std::string base;                // the image whose grid it has,
  std::string series_uid;          // and which series of that, if it is DICOM
};
TRAINER_JSON(PrepareResult, warnings, parts, base, series_uid)

// Writes a prepared case, for those who can read its files.
PrepareResult prepare_case(const PrepareJob& job);

}  // namespace trainer
