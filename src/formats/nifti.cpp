#include <nifti1_io.h>

#include <algorithm>
#include <map>

#include "formats/compression.h"
#include "formats/nifti_header.h"
#include "formats/readers.h"

namespace trainer {
namespace {

template <class T>
std::string encode(Bytes geometry, int datatype, const std::vector<T>& voxels, float slope = 1) {
  return gzip(bytes_of(make_nifti_header(geometry, datatype, slope).append(text_of(bytes_of(voxels)))));
}

}  // namespace

VoxelType nifti_voxel_type(int datatype, const fs::path& path) {
  using enum VoxelType;
  static const std::map<int, VoxelType> types{{DT_UINT8, u8},    {DT_INT8, i8},    {DT_UINT16, u16}, {DT_INT16, i16},
                                              {DT_UINT32, u32},  {DT_INT32, i32},  {DT_UINT64, u64}, {DT_INT64, i64},
                                              {DT_FLOAT32, f32}, {DT_FLOAT64, f64}};
  if (const auto found = types.find(datatype); found != types.end()) return found->second;
  throw BadFile(path, "has voxels of type {} ({}). Save it with integer or float voxels.", datatype,
                nifti_datatype_string(datatype));
}

Scan read_nifti(Bytes file, const fs::path& path) {
  NiftiHeader header = parse_nifti_header(file, path);
  header.storage.type = nifti_voxel_type(header.datatype, path);
  Scan& scan = header.scan;
  Inflated contents{.memory = {}, .bytes = file};
  const std::size_t size = header.data_offset + size_in_bytes(header.storage, path);
  if (header.is_pair)
    contents = gunzip_if_needed(read_part(path, other_half(path, ".img"), size, scan), with_slack(size), path);
  const Bytes voxels = contents.bytes.subspan(std::min(header.data_offset, contents.bytes.size()));
  scan.image = decode_voxels(voxels, header.storage, header.is_pair ? fs::path(scan.parts[0]) : path);
  return std::move(scan);
}

std::string encode_labels(Bytes header, const Labels& labels) {
  if (std::ranges::max(labels.voxels) > UINT8_MAX) return encode(header, DT_UINT16, labels.voxels);
  return encode(header, DT_UINT8, std::vector<std::uint8_t>(labels.voxels.begin(), labels.voxels.end()));
}

// As a float, the slope is a little under the exact one, so no value exceeds 1.
std::string encode_nifti(Bytes header, const ProbabilityMap& map) {
  return encode(header, DT_UINT16, map.voxels, 1.0F / certainty);
}

std::string encode_scan(Bytes header, const Image& image) { return encode(header, DT_FLOAT32, image.voxels); }

}  // namespace trainer
