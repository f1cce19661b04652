#include "base/checksum.h"

#define XXH_STATIC_LINKING_ONLY  // for a state on the stack
#include <fmt/format.h>
#include <xxhash.h>

#include <array>

namespace trainer {

std::string checksum(std::span<const Bytes> pieces) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (const Bytes piece : pieces) XXH3_64bits_update(&state, piece.data(), piece.size());
  return fmt::format("{:016x}", XXH3_64bits_digest(&state));
}

std::string checksum(std::string_view text) { return checksum(std::array{bytes_of(text)}); }

}  // namespace trainer
