#pragma once

#include <array>
#include <cstdint>

namespace trainer {

// Three values in the order x, y, z. In memory x varies fastest, so a tensor's axes are z, y, x.
using Int3 = std::array<std::int64_t, 3>;
using Real3 = std::array<double, 3>;

constexpr std::int64_t product(const Int3& shape) { return shape[0] * shape[1] * shape[2]; }

constexpr std::int64_t offset_of(const Int3& shape, std::int64_t x, std::int64_t y, std::int64_t z) {
  return x + (shape[0] * (y + (shape[1] * z)));
}

constexpr Int3 place_of(const Int3& shape, std::int64_t offset) {
  return {offset % shape[0], offset / shape[0] % shape[1], offset / (shape[0] * shape[1])};
}

constexpr Int3 tensor_order(const Int3& values) { return {values[2], values[1], values[0]}; }

}  // namespace trainer
