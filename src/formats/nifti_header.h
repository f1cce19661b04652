#pragma once

#include "formats/scan.h"
#include "formats/voxels.h"

namespace trainer {

// What a NIfTI-1, NIfTI-2 or Analyze header says, checked against our limits.
struct NiftiHeader {
  Scan scan;        // all but its image. Its header is in this machine's byte order, and has only the geometry.
  Storage storage;  // all but its type
  int datatype = 0;
  bool is_pair = false;  // the voxels are in an .img file
  std::size_t data_offset = 0;
};

// Throws BadFile, naming `source`. `file` must pass is_nifti.
NiftiHeader parse_nifti_header(Bytes file, const fs::path& source);

// Throws BadFile for a type that is not one real number.
VoxelType nifti_voxel_type(int datatype, const fs::path& path);

// All that comes before the voxels of a NIfTI-1 file that ITK can open too, for one channel of `datatype` on the
// geometry of a scan's header. Readers multiply the voxels by `slope`.
std::string make_nifti_header(Bytes geometry, int datatype, float slope);

}  // namespace trainer
