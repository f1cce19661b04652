#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "image/volume.h"

// Scans in files. NIfTI-1 and NIfTI-2 are read, gzipped or not, whatever the name says.
namespace trainer {

// As stored: in the file's own axis order.
struct Scan {
  Grid grid;
  Image image;
  std::string header;  // opaque; it lets a mask be written on exactly this grid
  std::vector<std::string> warnings;
};

constexpr int largest_label = 65535;
using Labels = Volume<std::uint16_t>;

struct LabelScan {
  Grid grid;
  Labels labels;
  std::vector<std::string> warnings;
};

// "case_1" for "case_1.nii.gz", in any letter case. None if that is no scan's name.
std::optional<std::string> scan_id(const fs::path& path);

// Both throw BadFile for contents, and IoError. Voxels that are NaN or infinite become 0, with a warning.
Scan read_scan(const fs::path& path);

// One channel of whole numbers; floats within 0.1 of one are rounded.
LabelScan read_labels(const fs::path& path);

// The contents of a .nii.gz.
std::string encode_labels(Bytes header, const Labels& labels);
std::string encode_scan(Bytes header, const Image& image);

// A header for a grid that no file gave.
std::string header_for(const Grid& grid);

}  // namespace trainer
