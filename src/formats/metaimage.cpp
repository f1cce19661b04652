#include <algorithm>

#include "formats/compression.h"
#include "formats/readers.h"
#include "formats/text_header.h"
#include "formats/voxels.h"
#include "system/text.h"

// https://docs.itk.org/en/latest/learn/metaio.html
namespace trainer {
namespace {

// Leaves in `text` what follows the header, whose last field is the data file.
TextHeader parse_metaimage_header(std::string_view& text, const fs::path& path) {
  TextHeader header(path);
  while (!header.has("elementdatafile") && !text.empty()) {
    const std::string_view line = take_line(text);
    const auto equals = line.find('=');
    if (equals != std::string_view::npos) header.add(line.substr(0, equals), line.substr(equals + 1));
  }
  return header;
}

VoxelType metaimage_type_of(const TextHeader& header) {
  using enum VoxelType;
  static const std::map<std::string, VoxelType> types{
      {"MET_UCHAR", u8},       {"MET_CHAR", i8},       {"MET_USHORT", u16}, {"MET_SHORT", i16},
      {"MET_UINT", u32},       {"MET_INT", i32},       {"MET_ULONG", u32},  {"MET_LONG", i32},
      {"MET_ULONG_LONG", u64}, {"MET_LONG_LONG", i64}, {"MET_FLOAT", f32},  {"MET_DOUBLE", f64}};
  std::string name = header.text("elementtype");
  if (name.ends_with("_ARRAY")) name.resize(name.rfind('_'));
  if (!types.contains(name)) header.refuse("elementtype", "an integer or float type");
  return types.at(name);
}

bool flag(const TextHeader& header, const std::string& name, bool fallback = false) {
  const std::string word = lower_case(header.text(name, fallback ? "true" : "false"));
  if (word != "true" && word != "false" && word != "1" && word != "0") header.refuse(name, "True or False");
  return word == "true" || word == "1";
}

// From the first of these synonyms that the header has; else empty.
std::vector<double> first_non_empty(const TextHeader& header, std::initializer_list<const char*> names,
                                    std::size_t count) {
  const auto* const name = std::ranges::find_if(names, [&](const char* each) { return header.has(each); });
  return name == names.end() ? std::vector<double>() : header.numbers(*name, count);
}

Affine affine_of(const TextHeader& header, const std::vector<double>& spacing) {
  const std::size_t rank = spacing.size();
  const auto directions = first_non_empty(header, {"transformmatrix", "rotation", "orientation"}, rank * rank);
  const auto origin = first_non_empty(header, {"offset", "origin", "position"}, rank);
  Affine affine = Grid().affine;
  for (std::size_t row = 0; row < std::min<std::size_t>(rank, 3); ++row) {
    for (std::size_t axis = 0; axis < std::min<std::size_t>(rank, 3); ++axis) {
      affine[row][axis] = spacing[axis] * (directions.empty() ? affine[row][axis] : directions[(axis * rank) + row]);
    }
    affine[row][3] = origin.empty() ? 0 : origin[row];
  }
  return flip_lps(affine);
}

}  // namespace

bool is_metaimage(Bytes file) { return text_of(file).substr(0, 4096).find("NDims") != std::string_view::npos; }

Scan read_metaimage(Bytes file, const fs::path& path) {
  std::string_view data = text_of(file);
  const TextHeader header = parse_metaimage_header(data, path);
  const auto rank = static_cast<std::size_t>(header.integers("ndims", 1)[0]);
  Storage storage{.channels = header.integer("elementnumberofchannels", 1),
                  .channels_vary_fastest = true,
                  .type = metaimage_type_of(header),
                  .big_endian = flag(header, "binarydatabyteordermsb") || flag(header, "elementbyteordermsb")};
  if (rank < 1 || rank > (storage.channels == 1 ? 4 : 3)) header.refuse("ndims", "from 1 to 3, or 4 with one channel");
  if (!flag(header, "binarydata", true)) header.refuse("binarydata", "True");

  Scan scan;
  scan.stored_shape = header.integers("dimsize", rank);
  std::copy_n(scan.stored_shape.begin(), std::min<std::size_t>(rank, 3), storage.shape.begin());
  if (storage.channels > 1) scan.stored_shape.insert(scan.stored_shape.begin(), storage.channels);
  if (rank == 4) storage.channels = scan.stored_shape[3];
  scan.channels_vary_fastest = storage.channels_vary_fastest = rank < 4;
  scan.stored_spacing = first_non_empty(header, {"elementspacing", "elementsize"}, rank);
  scan.has_spacing = !scan.stored_spacing.empty();
  scan.has_orientation = header.has("transformmatrix") || header.has("rotation") || header.has("orientation");
  scan.stored_spacing.resize(rank, 1);
  scan.grid = {.shape = storage.shape, .affine = affine_of(header, scan.stored_spacing)};

  const std::size_t size = size_in_bytes(storage, path);
  std::string detached;
  if (const std::string name = header.text("elementdatafile"); lower_case(name) != "local") {
    if (name.starts_with("LIST") || name.find('%') != std::string::npos) header.refuse("elementdatafile", "one file");
    data = detached = read_part(path, name, size_in_bytes(storage, path), scan);
  }
  const std::int64_t skip = header.integer("headersize", 0);
  if (skip > 0 && detached.empty()) header.refuse("headersize", "none, with the data in the same file");
  Inflated contents{.memory = {}, .bytes = after_skip(bytes_of(data), skip, size)};
  if (flag(header, "compresseddata")) contents = inflate(contents.bytes, size, path);
  scan.image = decode_voxels(contents.bytes, storage, path);
  return scan;
}

}  // namespace trainer
