#pragma once

#include "formats/scan.h"

namespace trainer {

struct LabelScan {
  Grid grid;
  Labels labels;
  std::vector<std::string> warnings;
  std::vector<std::string> parts;
  std::map<int, std::string> segments;  // Slicer's names, by value; it may save only the box round them
};

// Label values by name, in lower case.
using LabelNames = std::map<std::string, int>;

// One whole number for each voxel; floats within 0.1 of one are rounded. Throws BadFile for contents, and IoError.
// Slicer numbers a file's segments in the order they were drawn, so those that `names` has go by name.
LabelScan read_labels(const fs::path& path, const LabelNames& names = {});

}  // namespace trainer
