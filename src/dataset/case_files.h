#pragma once

#include <string>
#include <vector>

#include "config/labeling.h"
#include "config/plan.h"
#include "formats/labels.h"

// A case's files as volumes in RAS orientation. Throws BadFile and IoError.
namespace trainer {

struct DecodedCase {
  Grid source_grid;  // of the first image, as it is stored
  std::string header;
  bool is_regridded = false;    // whether that is not the grid that its header states
  bool has_orientation = true;  // these three as in Scan, of the first image
  bool has_spacing = true;
  std::string patient;
  Grid grid;
  Image image;
  LabelScan mask;  // empty without a label
  std::vector<std::string> warnings;
  std::vector<std::string> parts;
};

DecodedCase decode_case(const std::vector<std::string>& images, const std::string& label, const LabelNames& names,
                        const std::string& series, Numerics numerics = Numerics::nnunet, bool fills_slices = true);

// From RAS to the axes of the case's first file, or to `file_axes`, if `order` asks for those.
void set_axis_order(DecodedCase& decoded, AxisOrder order, const std::string& file_axes = "");

LabelScan read_ras_labels(const fs::path& path, const LabelNames& names);

// Checks that the mask at `path` lies on `grid`, which is that of `other`. One that Slicer cropped is padded.
void fit_to_grid(LabelScan& mask, const fs::path& path, const Grid& grid, const fs::path& other);

// The class of each of a mask's values, its overlaps among them.
std::map<int, int> classes_of_values(const LabelScan& mask, const LabelCoding& coding, const fs::path& path);

// The classes that a voxel with all these values has, in ascending order. That is one class, unless they overlap.
std::vector<int> classes_together(const std::vector<int>& values, const std::map<int, int>& codes);

// `codes` go from values to classes.
Mask to_classes(const Labels& labels, const std::map<int, int>& codes, const fs::path& path);

// How many voxels have each value.
std::map<int, std::int64_t> count_values(const Labels& labels);

}  // namespace trainer
