#include "formats/nifti_header.h"

#include <fmt/ranges.h>
#include <nifti1_io.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "formats/readers.h"
#include "image/geometry.h"
#include "system/text.h"

namespace trainer {
namespace {

// ITK's NIfTI library has only version 1. The members are named as there, so that one template serves both.
#pragma pack(push, 1)
struct Nifti2 {
  std::int32_t sizeof_hdr;
  std::array<char, 8> magic;
  std::int16_t datatype, bitpix;
  std::array<std::int64_t, 8> dim;
  std::array<double, 3> intent;
  std::array<double, 8> pixdim;
  std::int64_t vox_offset;
  double scl_slope, scl_inter;
  std::array<char, 152> display_timing_and_text;
  std::int32_t qform_code, sform_code;
  double quatern_b, quatern_c, quatern_d, qoffset_x, qoffset_y, qoffset_z;
  std::array<double, 4> srow_x, srow_y, srow_z;
  std::int32_t slice_code, xyzt_units;
  std::array<char, 36> intent_and_padding;
};
#pragma pack(pop)
static_assert(sizeof(Nifti2) == 540);

using Nifti1 = nifti_1_header;
constexpr std::size_t extension_flag_size = 4;

template <class Header>
constexpr std::string_view magic_of =
    std::is_same_v<Header, Nifti1> ? std::string_view("n+1\0", 4) : std::string_view("n+2\0\r\n\032\n", 8);

void swap_header(Nifti1& header) { swap_nifti_header(&header, 1); }

void swap_header(Nifti2& header) {
  const auto swap_run = [&](std::size_t begin, std::size_t end, int width) {
    nifti_swap_Nbytes((end - begin) / width, width, reinterpret_cast<char*>(&header) + begin);
  };
  swap_run(offsetof(Nifti2, datatype), offsetof(Nifti2, dim), 2);
  swap_run(offsetof(Nifti2, dim), offsetof(Nifti2, display_timing_and_text), 8);
  swap_run(offsetof(Nifti2, qform_code), offsetof(Nifti2, quatern_b), 4);
  swap_run(offsetof(Nifti2, quatern_b), offsetof(Nifti2, slice_code), 8);
  swap_run(offsetof(Nifti2, slice_code), offsetof(Nifti2, intent_and_padding), 4);
}

template <class Header>
std::string to_text(const Header& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

template <class Header>
Header from_bytes(Bytes bytes) {
  Header header{};
  std::memcpy(&header, bytes.data(), sizeof header);
  return header;
}

// Leaves out the description and the like, which can name a patient and would be wrong for a mask.
template <class Header>
Header geometry_only(const Header& from) {
  Header to{};
  to.sizeof_hdr = sizeof to;
  magic_of<Header>.copy(&to.magic[0], magic_of<Header>.size());
  for (int i = 0; i < 8; ++i) {
    to.dim[i] = i <= 3 && i <= from.dim[0] ? from.dim[i] : 1;
    to.pixdim[i] = i <= 3 ? from.pixdim[i] : 1;
  }
  to.dim[0] = std::min<decltype(+from.dim[0])>(from.dim[0], 3);
  to.xyzt_units = XYZT_TO_SPACE(from.xyzt_units);
  const auto run = offsetof(Header, srow_z) + sizeof from.srow_z - offsetof(Header, qform_code);
  to_text(from).copy(reinterpret_cast<char*>(&to) + offsetof(Header, qform_code), run, offsetof(Header, qform_code));
  return to;
}

template <class Header>
Affine qform_of(const Header& h) {
  const auto f = [](double value) { return static_cast<float>(value); };
  const auto size = [&](int axis) { return h.pixdim[axis] == 0 ? 1 : std::abs(f(h.pixdim[axis])); };
  if (h.qform_code <= 0) return {{{-size(1), 0, 0, 0}, {0, -size(2), 0, 0}, {0, 0, size(3), 0}}};
  const mat44 matrix =
      nifti_quatern_to_mat44(f(h.quatern_b), f(h.quatern_c), f(h.quatern_d), f(h.qoffset_x), f(h.qoffset_y),
                             f(h.qoffset_z), size(1), size(2), size(3), h.pixdim[0] < 0 ? -1 : 1);
  Affine affine{};
  for (int row = 0; row < 3; ++row) std::copy_n(matrix.m[row], 4, affine[row].begin());
  return affine;
}

template <class Header>
void read_shape(const Header& h, const fs::path& source, NiftiHeader& result) {
  const std::int64_t rank = h.dim[0];
  if (rank < 1 || rank > 7) throw BadFile(source, "is damaged: its header claims {} dimensions.", rank);
  Storage& storage = result.storage;
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t size = result.scan.stored_shape.emplace_back(h.dim[axis + 1]);
    result.scan.stored_spacing.push_back(h.pixdim[axis + 1]);
    if (axis < 3) {
      storage.shape[axis] = size;
    } else {
      storage.channels *= std::clamp<std::int64_t>(size, 0, longest_axis);
    }
  }
  size_in_bytes(storage, source);
  result.scan.grid.shape = storage.shape;
}

// Some programs write only directions into the sform, and leave the spacing to pixdim. Others never set pixdim.
template <class Header>
void reconcile_spacing(const Header& h, const fs::path& source, Scan& result) {
  const Real3 by_sform = spacing_of(result.grid);
  Real3 by_pixdim = by_sform;
  for (int axis = 0; axis < std::min<std::int64_t>(h.dim[0], 3); ++axis) {
    if (const double size = std::abs(h.pixdim[axis + 1]); size > 0 && std::isfinite(size) && h.dim[axis + 1] > 1)
      by_pixdim[axis] = size;
  }
  const auto agree = [](double a, double b) { return std::abs((a / b) - 1) < 1e-3; };
  if (std::ranges::equal(by_sform, by_pixdim, agree)) return;
  const bool has_only_directions = std::ranges::equal(by_sform, Real3{1, 1, 1}, agree);
  result.warnings.push_back(fmt::format("{}: its pixdim gives a spacing of {:.4g}, but its sform {:.4g}. {}", source,
                                        fmt::join(by_pixdim, "x"), fmt::join(by_sform, "x"),
                                        has_only_directions
                                            ? "The sform is taken for directions alone, and pixdim is used, as in ITK."
                                            : "The sform is used, as in nibabel."));
  if (!has_only_directions) return;
  result.stated_grid = result.grid;
  for (auto& row : result.grid.affine) {
    for (int axis = 0; axis < 3; ++axis) row[axis] *= by_pixdim[axis] / by_sform[axis];
  }
}

bool is_sheared(const Affine& affine) {
  const Real3 spacing = spacing_of({.shape = {}, .affine = affine});
  return voxel_volume(affine) < (1 - 1e-9) * spacing[0] * spacing[1] * spacing[2];
}

// The grid on which ITK reads a series with a tilted gantry: the slices keep their plane and their distance, and are
// stacked along their normal.
Affine without_shear(const Affine& affine) {
  Affine upright = affine;
  set_normal(upright);
  const double side = (upright[0][2] * affine[0][2]) + (upright[1][2] * affine[1][2]) + (upright[2][2] * affine[2][2]);
  for (auto& row : upright) row[2] *= std::copysign(spacing_of({.shape = {}, .affine = affine})[2], side);
  return upright;
}

template <class Header>
Affine sform_of(const Header& h) {
  Affine affine{};
  for (int i = 0; i < 4; ++i) {
    affine[0][i] = h.srow_x[i];
    affine[1][i] = h.srow_y[i];
    affine[2][i] = h.srow_z[i];
  }
  return affine;
}

// Whether some axis points the opposite way in the two.
bool are_mirrored(const Affine& a, const Affine& b) {
  return std::ranges::any_of(std::array{0, 1, 2}, [&](int axis) {
    return (a[0][axis] * b[0][axis]) + (a[1][axis] * b[1][axis]) + (a[2][axis] * b[2][axis]) < 0;
  });
}

template <class Header>
void read_affine(const Header& h, const fs::path& source, Scan& result) {
  Affine& affine = result.grid.affine;
  affine = qform_of(h);
  if (h.sform_code > 0) {
    const Grid by_qform = result.grid;
    affine = sform_of(h);
    if (is_usable(affine)) reconcile_spacing(h, source, result);
    const bool is_upright_twin =
        is_sheared(affine) && same_grid({.shape = by_qform.shape, .affine = without_shear(affine)}, by_qform);
    if (h.qform_code > 0 && !same_grid(result.grid, by_qform) && !is_upright_twin) {
      result.warnings.push_back(
          fmt::format("{}: its qform and sform differ. The sform is used, as in nibabel.", source));
      result.has_orientation = !are_mirrored(affine, by_qform.affine);
    }
  } else if (h.qform_code <= 0) {
    result.warnings.push_back(
        fmt::format("{}: states no orientation. Its axes are assumed to be LPS, as in ITK.", source));
    result.has_orientation = false;
    const bool is_all_ones = h.pixdim[1] == 1 && h.pixdim[2] == 1 && h.pixdim[3] == 1;
    result.has_spacing = !is_all_ones || XYZT_TO_SPACE(h.xyzt_units) != NIFTI_UNITS_UNKNOWN;
  }
  if (h.sform_code <= 0 && h.pixdim[1] * h.pixdim[2] * h.pixdim[3] == 0) result.has_spacing = false;
  const int unit = XYZT_TO_SPACE(h.xyzt_units);
  const double metres = unit == NIFTI_UNITS_METER ? 1e3 : 1;
  for (auto& row : affine) {
    for (double& value : row) value *= unit == NIFTI_UNITS_MICRON ? 1e-3 : metres;
  }
  if (!is_usable(affine)) {
    throw BadFile(source, "its {} is singular or not finite, so its voxels have no position. Fix the header.",
                  h.sform_code > 0 ? "sform" : "qform");
  }
  const Real3 spacing = spacing_of(result.grid);
  for (int axis = 0; axis < 3; ++axis) {
    if (std::abs((h.pixdim[axis + 1] / spacing[axis]) - 1) < 1e-5)
      result.grid.stated_spacing[axis] = h.pixdim[axis + 1];
  }
  std::copy_n(spacing.begin(), std::min<std::size_t>(result.stored_spacing.size(), 3), result.stored_spacing.begin());
}

template <class Header>
NiftiHeader parse(Bytes file, bool swapped, const fs::path& source) {
  if (file.size() < sizeof(Header)) throw BadFile(source, "is truncated inside its header. Copy or download it again.");
  auto h = from_bytes<Header>(file);
  if (swapped) swap_header(h);
  const std::string_view magic(&h.magic[0], 4);
  NiftiHeader result;
  result.is_pair = magic != magic_of<Header>.substr(0, 4);
  if (result.is_pair && lower_case(source.filename().native()).find(".hdr") == std::string::npos) {
    throw BadFile(source, "is damaged, or is the .hdr of a pair under another name. Copy it again.");
  }
  // Analyze has other fields where NIfTI has its orientation and units.
  if (result.is_pair && !magic.starts_with("ni")) {
    h.qform_code = h.sform_code = 0;
    h.xyzt_units = 0;
  }
  result.storage.big_endian = swapped;
  result.datatype = h.datatype;
  read_shape(h, source, result);
  read_affine(h, source, result.scan);
  if (h.scl_slope != 0 && std::isfinite(h.scl_slope)) {
    result.storage.slope = h.scl_slope;
    result.storage.intercept = std::isfinite(h.scl_inter) ? h.scl_inter : 0;
  }
  const auto offset = static_cast<double>(h.vox_offset);
  const std::size_t usual = result.is_pair ? 0 : sizeof h + extension_flag_size;
  if (std::isnan(offset) || offset > 0x1p40 ||
      (offset != 0 && offset + extension_flag_size < static_cast<double>(usual)) || offset < 0) {
    throw BadFile(source, "is truncated or damaged: its voxels cannot start at byte {}.", offset);
  }
  result.data_offset = offset == 0 ? usual : static_cast<std::size_t>(offset);
  result.scan.header = to_text(geometry_only(h));
  return result;
}

// ITK reads only version 1, which holds every shape that we accept.
Nifti1 as_version_1(Bytes geometry) {
  if (geometry.size() == sizeof(Nifti1)) return from_bytes<Nifti1>(geometry);
  const auto from = from_bytes<Nifti2>(geometry);
  const auto narrow = [](const auto& values, auto* to) {
    std::ranges::transform(values, to,
                           [](auto value) { return static_cast<std::remove_pointer_t<decltype(to)>>(value); });
  };
  Nifti1 to{};
  narrow(from.dim, to.dim);
  narrow(from.pixdim, to.pixdim);
  narrow(from.srow_x, to.srow_x);
  narrow(from.srow_y, to.srow_y);
  narrow(from.srow_z, to.srow_z);
  to.qform_code = static_cast<std::int16_t>(from.qform_code);
  to.sform_code = static_cast<std::int16_t>(from.sform_code);
  to.xyzt_units = static_cast<char>(from.xyzt_units);
  const auto f = [](double value) { return static_cast<float>(value); };
  std::tie(to.quatern_b, to.quatern_c, to.quatern_d) =
      std::tuple(f(from.quatern_b), f(from.quatern_c), f(from.quatern_d));
  std::tie(to.qoffset_x, to.qoffset_y, to.qoffset_z) =
      std::tuple(f(from.qoffset_x), f(from.qoffset_y), f(from.qoffset_z));
  return geometry_only(to);
}

// ITK refuses a sheared sform unless there is a qform, which cannot hold a shear.
void add_qform_for_shear(Nifti1& header) {
  const Affine sform = sform_of(header);
  if (header.sform_code <= 0 || header.qform_code > 0 || !is_sheared(sform)) return;
  const Affine upright = without_shear(sform);
  mat44 matrix{};
  for (int row = 0; row < 3; ++row) {
    std::ranges::transform(upright[row], matrix.m[row], [](double value) { return static_cast<float>(value); });
  }
  nifti_mat44_to_quatern(matrix, &header.quatern_b, &header.quatern_c, &header.quatern_d, &header.qoffset_x,
                         &header.qoffset_y, &header.qoffset_z, nullptr, nullptr, nullptr, &header.pixdim[0]);
  header.qform_code = header.sform_code;
}

}  // namespace

bool is_nifti(Bytes file) {
  const std::uint32_t size = file.size() < sizeof size ? 0 : from_bytes<std::uint32_t>(file);
  const std::uint32_t stated = std::min(size, __builtin_bswap32(size));
  return stated == sizeof(Nifti1) || stated == sizeof(Nifti2);
}

NiftiHeader parse_nifti_header(Bytes file, const fs::path& source) {
  const auto size = from_bytes<std::uint32_t>(file);
  const std::uint32_t stated = std::min(size, __builtin_bswap32(size));
  return stated == sizeof(Nifti1) ? parse<Nifti1>(file, stated != size, source)
                                  : parse<Nifti2>(file, stated != size, source);
}

std::string header_for(const Grid& grid) {
  Nifti1 header{};
  header.dim[0] = 3;
  header.pixdim[0] = 1;
  header.sform_code = NIFTI_XFORM_SCANNER_ANAT;
  header.xyzt_units = NIFTI_UNITS_MM;
  const std::array rows{header.srow_x, header.srow_y, header.srow_z};
  for (int axis = 0; axis < 3; ++axis) {
    header.dim[axis + 1] = static_cast<std::int16_t>(grid.shape[axis]);
    header.pixdim[axis + 1] = static_cast<float>(spacing_of(grid)[axis]);
    std::ranges::transform(grid.affine[axis], rows[axis], [](double value) { return static_cast<float>(value); });
  }
  return to_text(geometry_only(header));
}

std::string make_nifti_header(Bytes geometry, int datatype, float slope) {
  Nifti1 header = as_version_1(geometry);
  add_qform_for_shear(header);
  int width = 0;
  nifti_datatype_sizes(datatype, &width, nullptr);
  header.datatype = static_cast<std::int16_t>(datatype);
  header.bitpix = static_cast<std::int16_t>(8 * width);
  header.scl_slope = slope;
  header.vox_offset = sizeof header + extension_flag_size;
  return to_text(header) + std::string(extension_flag_size, '\0');
}

}  // namespace trainer
