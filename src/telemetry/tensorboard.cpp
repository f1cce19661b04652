#include "telemetry/tensorboard.h"

#include <array>
#include <bit>

#include "system/posix.h"

// A file is a sequence of records, each an Event in protobuf's wire format, framed by its length and two checksums. The
// few fields that we write are numbered as in TensorBoard's event.proto and summary.proto.
namespace trainer {
namespace {

template <class T>
std::string raw(T value) {
  return std::string(text_of(bytes_of(std::array{value})));
}

std::string masked_crc32c(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<std::uint32_t, 256> entries{};
    for (std::uint32_t i = 0; i < entries.size(); ++i) {
      entries[i] = i;
      for (int bit = 0; bit < 8; ++bit) entries[i] = (entries[i] >> 1U) ^ ((entries[i] & 1U) * 0x82f63b78U);
    }
    return entries;
  }();
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = table[(crc ^ byte) & 0xffU] ^ (crc >> 8U);
  return raw(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string integer_field(unsigned number, std::uint64_t value) { return varint(number << 3U) + varint(value); }
std::string double_field(unsigned number, double value) { return varint((number << 3U) | 1U) + raw(value); }
std::string float_field(unsigned number, float value) { return varint((number << 3U) | 5U) + raw(value); }

std::string bytes_field(unsigned number, const std::string& bytes) {
  return varint((number << 3U) | 2U) + varint(bytes.size()) + bytes;
}

// Readers take the files in the order of their names, which a clock that was set back must not upset.
fs::path next_file(FileSystem& files, const fs::path& folder) {
  make_directories(files, folder);
  std::string last = "events.out.tfevents.0000000000";
  const std::size_t stem = last.size() - 10;
  for (const std::string& name : list_names(folder)) {
    if (name.size() == last.size() && name.starts_with(last.substr(0, stem))) last = std::max(last, name);
  }
  return folder / fmt::format("{}{:010}", last.substr(0, stem), std::strtoll(&last[stem], nullptr, 10) + 1);
}

}  // namespace

TensorBoard::TensorBoard(FileSystem& files, const fs::path& folder, std::int64_t first_step)
    : log_(files, next_file(files, folder), 0) {
  append(first_step, bytes_field(3, "brain.Event:2"));
  append(first_step, bytes_field(7, integer_field(1, 1)));  // a SessionLog of START
}

void TensorBoard::record(std::int64_t step, std::string_view group, const Json& fields) {
  std::string values;
  for (const auto& [key, value] : fields.items()) {
    if (key == "step" || !value.is_number()) continue;
    values += bytes_field(1, bytes_field(1, fmt::format("{}/{}", group, key)) + float_field(2, value.get<float>()));
  }
  if (!values.empty()) append(step, bytes_field(5, values));
}

void TensorBoard::append(std::int64_t step, const std::string& content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event = double_field(1, now.count()) + integer_field(2, step) + content;
  const std::string length = raw(std::uint64_t{event.size()});
  log_.append(length + masked_crc32c(length) + event + masked_crc32c(event));
}

}  // namespace trainer
