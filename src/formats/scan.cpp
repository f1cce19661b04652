#include "formats/scan.h"

#include <nifti1_io.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/read_file.h"
#include "formats/gzip.h"
#include "formats/nifti_header.h"
#include "system/text.h"
#include "system/units.h"

// ITK's image reader fills a truncated file with zeros, ignores a failed gzip check, and opens x.nii when asked for
// x.nii.gz. So we read and verify the bytes, and use ITK's NIfTI library for the header.
namespace trainer {
namespace {

template <class Stored>
Image convert(const NiftiHeader& header, Bytes file, const fs::path& source) {
  const auto needed = header.data_offset + (product(header.grid.shape) * header.channels * sizeof(Stored));
  if (file.size() < needed) {
    throw BadFile(source,
                  "is truncated: it holds {} of the {} bytes that its header calls for. Copy or download it again.",
                  file.size(), needed);
  }
  Image image(header.grid.shape, header.channels);
  const std::byte* next = file.data() + header.data_offset;
  for (float& voxel : image.voxels) {
    std::array<std::byte, sizeof(Stored)> bytes{};
    std::memcpy(bytes.data(), next, sizeof bytes);
    next += sizeof bytes;
    if (header.swapped) std::ranges::reverse(bytes);
    voxel = static_cast<float>((static_cast<double>(std::bit_cast<Stored>(bytes)) * header.slope) + header.intercept);
  }
  return image;
}

Image read_voxels(const NiftiHeader& header, Bytes file, const fs::path& source) {
  switch (header.datatype) {
    case DT_UINT8: return convert<std::uint8_t>(header, file, source);
    case DT_INT8: return convert<std::int8_t>(header, file, source);
    case DT_UINT16: return convert<std::uint16_t>(header, file, source);
    case DT_INT16: return convert<std::int16_t>(header, file, source);
    case DT_UINT32: return convert<std::uint32_t>(header, file, source);
    case DT_INT32: return convert<std::int32_t>(header, file, source);
    case DT_UINT64: return convert<std::uint64_t>(header, file, source);
    case DT_INT64: return convert<std::int64_t>(header, file, source);
    case DT_FLOAT32: return convert<float>(header, file, source);
    case DT_FLOAT64: return convert<double>(header, file, source);
    default:
      throw BadFile(source, "has voxels of type {} ({}). Save it with integer or float voxels.", header.datatype,
                    nifti_datatype_string(header.datatype));
  }
}

template <class T>
std::string encode(Bytes geometry, int datatype, const std::vector<T>& voxels) {
  return gzip(bytes_of(make_nifti_header(geometry, datatype).append(text_of(bytes_of(voxels)))));
}

}  // namespace

std::optional<std::string> scan_id(const fs::path& path) {
  const std::string name = path.filename();
  for (const std::string_view ending : {".nii.gz", ".nii"}) {
    if (lower_case(name).ends_with(ending)) return name.substr(0, name.size() - ending.size());
  }
  return std::nullopt;
}

Scan read_scan(const fs::path& path) {
  std::string stored = read_file(path);
  Inflated contents{.memory = {}, .bytes = bytes_of(stored)};
  if (is_gzip(contents.bytes)) {
    contents = gunzip(contents.bytes, path);
    std::string().swap(stored);
  }
  const NiftiHeader header = parse_nifti_header(contents.bytes, path);
  Scan scan{.grid = header.grid,
            .image = read_voxels(header, contents.bytes, path),
            .header = header.geometry,
            .warnings = header.warnings};

  std::int64_t not_finite = 0;
  for (float& voxel : scan.image.voxels) {
    if (std::isfinite(voxel)) continue;
    voxel = 0;
    ++not_finite;
  }
  if (not_finite > 0)
    scan.warnings.push_back(fmt::format("{}: {} voxels are NaN or infinite, and count as 0.", path, not_finite));
  return scan;
}

LabelScan read_labels(const fs::path& path) {
  const Scan scan = read_scan(path);
  if (scan.image.channels != 1) {
    throw BadFile(path, "has {} channels, but a label file has one. Store one label number in each voxel.",
                  scan.image.channels);
  }
  LabelScan result{.grid = scan.grid, .labels = Labels(scan.grid.shape, 1), .warnings = scan.warnings};
  std::ranges::transform(scan.image.voxels, result.labels.voxels.begin(), [&](float value) {
    const float whole = std::rint(value);
    if (whole < 0 || whole > largest_label || std::abs(value - whole) > 0.1F) {
      throw BadFile(path,
                    "has the value {}, but labels are whole numbers from 0 to {}. Is it a mask, and was it "
                    "resampled with nearest neighbours?",
                    value, largest_label);
    }
    return static_cast<std::uint16_t>(whole);
  });
  return result;
}

std::string encode_labels(Bytes header, const Labels& labels) {
  if (std::ranges::max(labels.voxels) > UINT8_MAX) return encode(header, DT_UINT16, labels.voxels);
  return encode(header, DT_UINT8, std::vector<std::uint8_t>(labels.voxels.begin(), labels.voxels.end()));
}

std::string encode_scan(Bytes header, const Image& image) { return encode(header, DT_FLOAT32, image.voxels); }

std::string header_for(const Grid& grid) { return nifti_geometry_of(grid); }

}  // namespace trainer
