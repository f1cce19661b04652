#include "base/checksum.h"

#define XXH_STATIC_LINKING_ONLY  // for a state on the stack
#include <fmt/format.h>
#include <unistd.h>
#include <xxhash.h>

#include <array>

#include "base/read_file.h"

namespace trainer {

std::string checksum(std::span<const Bytes> pieces) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (const Bytes piece : pieces) XXH3_64bits_update(&state, piece.data(), piece.size());
  return fmt::format("{:016x}", XXH3_64bits_digest(&state));
}

std::string checksum(std::string_view text) { return checksum(std::array{bytes_of(text)}); }

std::string checksum_of_file(const fs::path& path) {
  const UniqueFd file = open_to_read(path);
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  std::string buffer(std::size_t{1} << 18U, '\0');
  while (const auto count = ::read(file.get(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) throw IoError(path, "read", errno);
    if (count > 0) XXH3_64bits_update(&state, buffer.data(), count);
  }
  return fmt::format("{:016x}", XXH3_64bits_digest(&state));
}

}  // namespace trainer
