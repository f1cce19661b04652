#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "image/volume.h"

namespace trainer {

// What a NIfTI-1 or NIfTI-2 header says, checked against our limits.
struct NiftiHeader {
  Grid grid;
  std::int64_t channels = 1;
  int datatype = 0;
  bool swapped = false;
  double slope = 1;
  double intercept = 0;
  std::size_t data_offset = 0;
  std::string geometry;  // a header in this machine's byte order, with the file's geometry and nothing else
  std::vector<std::string> warnings;
};

// Throws BadFile, naming `source`.
NiftiHeader parse_nifti_header(Bytes file, const fs::path& source);

// A `geometry` for a grid that no file gave.
std::string nifti_geometry_of(const Grid& grid);

// All that comes before the voxels, for one channel of `datatype` on that geometry.
std::string make_nifti_header(Bytes geometry, int datatype);

}  // namespace trainer
