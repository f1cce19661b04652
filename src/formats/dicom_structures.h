#pragma once

#include "formats/dicom_file.h"
#include "formats/labels.h"

namespace trainer {

// A DICOM SEG or RTSTRUCT. Calls throw BadFile and IoError.
class DicomStructures {
 public:
  explicit DicomStructures(fs::path path);

  // The series that it says it belongs to.
  SeriesChoice reference() const;

  // Its structures on the grid of `scan`, numbered from 1 in the file's order. If `names` has any label besides the
  // background, only the structures that it names are read. An RTSTRUCT's structure without a contour is left out,
  // since templates list many that nobody drew.
  LabelScan rasterize(const Scan& scan, const LabelNames& names, bool fills_slices) const;

 private:
  // From a structure's number in the file to its value, which is 0 if it is not read.
  using Values = std::map<int, int>;

  void check_reference(const Scan& scan, LabelScan& result) const;
  void paint_frames(const Values& values, LabelScan& result) const;
  void paint_contours(const DicomItem& roi, int value, bool fills_slices, LabelScan& result) const;

  fs::path path_;
  std::string bytes_;
  DicomFile file_;
};

}  // namespace trainer
