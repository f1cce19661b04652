#include "base/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/checksum.h"
#include "base/json.h"
#include "base/large_memory.h"

namespace trainer {
namespace {

static_assert(std::endian::native == std::endian::little);

// Our headers open with these characters, so the digits are at a fixed offset and are checked before any parsing.
constexpr std::string_view checksum_key = "xxh3";
constexpr std::string_view opening = R"({"__metadata__":{"xxh3":")";
constexpr std::size_t length_size = sizeof(std::uint64_t);
constexpr std::size_t digits_offset = length_size + opening.size();
constexpr std::size_t digit_count = 16;
constexpr std::uint64_t largest_header = 100'000'000;  // the format's own limit

// Zero for an unknown type.
std::size_t element_size(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  return dtype == "U8" || dtype == "I8" || dtype == "BOOL" ? 1 : 0;
}

// Of every byte but the digits themselves.
std::string checksum_around_digits(std::vector<Bytes> pieces) {
  const Bytes first = pieces[0];
  pieces[0] = first.subspan(digits_offset + digit_count);
  pieces.insert(pieces.begin(), first.first(digits_offset));
  return checksum(pieces);
}

TensorView decode_tensor(const std::string& name, const Json& entry, Bytes data, const fs::path& source) {
  TensorView tensor{.dtype = entry.at("dtype"), .shape = {}, .bytes = {}};
  std::uint64_t size = element_size(tensor.dtype);
  if (size == 0) throw BadFile(source, "tensor {} has the unsupported type {}.", name, tensor.dtype);
  const auto is_count = [](const Json& value) { return value.is_number_unsigned() && value.get<std::int64_t>() >= 0; };
  const Json& shape = entry.at("shape");
  const Json& offsets = entry.at("data_offsets");
  bool valid = shape.is_array() && offsets.is_array() && offsets.size() == 2 && std::ranges::all_of(shape, is_count) &&
               std::ranges::all_of(offsets, is_count);
  if (valid) {
    tensor.shape = shape.get<std::vector<std::int64_t>>();
    for (const auto extent : tensor.shape) valid = valid && !__builtin_mul_overflow(size, extent, &size);
    const auto [begin, end] = offsets.get<std::array<std::uint64_t, 2>>();
    valid = valid && begin <= end && end <= data.size() && end - begin == size;
    if (valid) tensor.bytes = data.subspan(begin, size);
  }
  if (!valid) throw BadFile(source, "is truncated or damaged: tensor {} does not fit its place in the file.", name);
  return tensor;
}

void require_no_holes(const TensorSet& set, Bytes data, const fs::path& source) {
  std::vector<std::pair<const std::byte*, std::size_t>> places;
  places.reserve(set.tensors.size());
  for (const auto& [name, tensor] : set.tensors) places.emplace_back(tensor.bytes.data(), tensor.bytes.size());
  std::ranges::sort(places);
  const std::byte* next = data.data();
  for (const auto& [start, size] : places) {
    if (start != next) throw BadFile(source, "is damaged: its tensors overlap or leave holes.");
    next += size;
  }
  if (next != data.data() + data.size()) throw BadFile(source, "is damaged: it has extra data after its last tensor.");
}

}  // namespace

EncodedTensors::EncodedTensors(const TensorSet& set) {
  Json header;
  header["__metadata__"][checksum_key] = std::string(digit_count, '0');
  for (const auto& [key, value] : set.metadata) header["__metadata__"][key] = value;

  // Widest types first, which aligns every tensor without padding.
  std::size_t offset = 0;
  for (const std::size_t width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : set.tensors) {
      if (element_size(tensor.dtype) != width) continue;
      const std::size_t end = offset + tensor.bytes.size();
      header[name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
      data_.push_back(tensor.bytes);
      offset = end;
    }
  }
  if (data_.size() != set.tensors.size()) throw std::invalid_argument("a tensor has a type that safetensors lacks");

  std::string text = to_line(header);
  text.append((8 - (text.size() % 8)) % 8, ' ');
  const std::array<std::uint64_t, 1> length{text.size()};
  header_ = std::string(text_of(bytes_of(length))) + text;
}

std::vector<Bytes> EncodedTensors::unsealed_pieces() const {
  std::vector<Bytes> all{bytes_of(header_)};
  all.insert(all.end(), data_.begin(), data_.end());
  return all;
}

std::vector<Bytes> EncodedTensors::pieces() const {
  header_.replace(digits_offset, digit_count, checksum_around_digits(unsealed_pieces()));
  return unsealed_pieces();
}

std::int64_t EncodedTensors::size() const {
  std::int64_t total = 0;
  for (const Bytes piece : unsealed_pieces()) total += std::ssize(piece);
  return total;
}

std::string EncodedTensors::copy() const {
  std::string file;
  copy_unsealed(file, on_this_thread);
  seal(file);
  return file;
}

void EncodedTensors::copy_unsealed(std::string& file, const ParallelFor& parallel_for) const {
  file.resize(static_cast<std::size_t>(size()));
  copy_joined(unsealed_pieces(), file.data(), parallel_for);
}

void EncodedTensors::seal(std::string& file) {
  file.replace(digits_offset, digit_count, checksum_around_digits({bytes_of(file)}));
}

std::string stated_checksum(Bytes file) {
  const auto text = text_of(file);
  if (text.size() < digits_offset + digit_count || !text.substr(length_size).starts_with(opening)) return {};
  return std::string(text.substr(digits_offset, digit_count));
}

TensorSet decode_tensors(Bytes file, const fs::path& source, Verify verify) {
  const std::string stated = stated_checksum(file);
  if (verify == Verify::always && stated.empty()) throw BadFile(source, "is truncated or damaged: it has no checksum.");
  if (verify != Verify::never && !stated.empty() && stated != checksum_around_digits({file})) {
    throw BadFile(source, "is truncated or damaged: its checksum does not match.");
  }

  std::uint64_t length = 0;
  if (file.size() >= length_size) std::memcpy(&length, file.data(), length_size);
  if (length == 0 || length > largest_header || length > file.size() - length_size) {
    throw BadFile(source, "is not a safetensors file, or is truncated.");
  }
  const Json header = parse_json(text_of(file.subspan(length_size, length)), source);
  if (!header.is_object()) throw BadFile(source, "is not a safetensors file.");
  const Bytes data = file.subspan(length_size + length);

  TensorSet set;
  try {
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") {
        entry.get_to(set.metadata);
      } else {
        set.tensors[name] = decode_tensor(name, entry, data, source);
      }
    }
  } catch (const Json::exception& error) {
    throw BadFile(source, "has a malformed safetensors header: {}.", error.what());
  }
  set.metadata.erase(std::string(checksum_key));
  require_no_holes(set, data, source);
  return set;
}

}  // namespace trainer
