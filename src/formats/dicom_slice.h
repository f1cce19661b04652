#pragma once

#include "formats/scan.h"

namespace trainer {

struct DicomSlice {
  fs::path path;
  std::string series;
  Affine affine_lps;         // its third axis is the unit normal
  Image image;               // after slope and intercept
  bool has_geometry = true;  // or else its spacing or its directions are GDCM's defaults
};

// None for a DICOM file that holds no image, such as a report. Throws BadFile.
std::optional<DicomSlice> decode_dicom_slice(Bytes file, const fs::path& path);

}  // namespace trainer
