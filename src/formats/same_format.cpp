#include "formats/same_format.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "formats/compression.h"
#include "formats/readers.h"
#include "formats/tiff_file.h"
#include "formats/voxels.h"
#include "image/geometry.h"
#include "system/text.h"

namespace trainer {
namespace {

bool needs_16_bits(const Labels& labels) { return std::ranges::max(labels.voxels) > UINT8_MAX; }

std::string narrowest_bytes(const Labels& labels) {
  return needs_16_bits(labels) ? std::string(text_of(bytes_of(labels.voxels)))
                               : std::string(labels.voxels.begin(), labels.voxels.end());
}

Real3 column_of(const Affine& affine, int column, double divisor = 1) {
  return {affine[0][column] / divisor, affine[1][column] / divisor, affine[2][column] / divisor};
}

std::string encode_nrrd(const Grid& grid, const Labels& labels) {
  const Affine lps = flip_lps(grid.affine);
  const auto vector = [&](int column) { return fmt::format("({})", fmt::join(column_of(lps, column), ",")); };
  return fmt::format(
      "NRRD0004\ntype: {}\ndimension: 3\nspace: left-posterior-superior\nsizes: {}\nspace directions: {} {} {}\n"
      "kinds: domain domain domain\nendian: little\nencoding: gzip\nspace origin: {}\n\n{}",
      needs_16_bits(labels) ? "uint16" : "uint8", fmt::join(grid.shape, " "), vector(0), vector(1), vector(2),
      vector(3), gzip(bytes_of(narrowest_bytes(labels))));
}

std::string encode_metaimage(const Grid& grid, const Labels& labels) {
  const Affine lps = flip_lps(grid.affine);
  const Real3 spacing = spacing_of(grid);
  const auto direction = [&](int axis) {
    return fmt::format("{}", fmt::join(column_of(lps, axis, spacing[axis]), " "));
  };
  const std::string data = deflate(bytes_of(narrowest_bytes(labels)));
  return fmt::format(
      "ObjectType = Image\nNDims = 3\nBinaryData = True\nBinaryDataByteOrderMSB = False\nCompressedData = True\n"
      "CompressedDataSize = {}\nTransformMatrix = {} {} {}\nOffset = {}\nElementSpacing = {}\nDimSize = {}\n"
      "ElementType = {}\nElementDataFile = LOCAL\n{}",
      data.size(), direction(0), direction(1), direction(2), fmt::join(column_of(lps, 3), " "), fmt::join(spacing, " "),
      fmt::join(grid.shape, " "), needs_16_bits(labels) ? "MET_USHORT" : "MET_UCHAR", data);
}

}  // namespace

std::string same_ending(const fs::path& scan) {
  static const std::map<std::string, std::string> endings{{".nii", ".nii"},  {".nrrd", ".nrrd"}, {".nhdr", ".nrrd"},
                                                          {".mha", ".mha"},  {".mhd", ".mha"},   {".tif", ".tif"},
                                                          {".tiff", ".tiff"}};
  if (fs::is_directory(scan) || dicom_kind(scan) != DicomKind::none) return ".dcm";
  if (const auto found = endings.find(lower_case(scan.extension().string())); found != endings.end())
    return found->second;
  return image_2d_id(scan) ? ".png" : ".nii.gz";
}

std::string encode_mask_as(const std::string& ending, Bytes header, const Grid& grid, const Labels& labels) {
  if (ending == ".nrrd") return encode_nrrd(grid, labels);
  if (ending == ".mha") return encode_metaimage(grid, labels);
  if (ending.starts_with(".tif")) return encode_tiff_stack(labels, spacing_of(grid));
  std::string usual = encode_mask(header, labels).contents;
  if (ending != ".nii") return usual;
  return std::string(text_of(gunzip(bytes_of(usual), with_slack(labels.voxels.size()), "the mask").bytes));
}

}  // namespace trainer
