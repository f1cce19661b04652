#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace trainer {

// Three values in the order x, y, z. In memory x varies fastest, so a tensor's axes are z, y, x.
using Int3 = std::array<std::int64_t, 3>;
using Real3 = std::array<double, 3>;

using Range = std::array<double, 2>;  // low, high

constexpr std::int64_t product(const Int3& shape) { return shape[0] * shape[1] * shape[2]; }

constexpr std::int64_t offset_of(const Int3& shape, std::int64_t x, std::int64_t y, std::int64_t z) {
  return x + (shape[0] * (y + (shape[1] * z)));
}

// How many voxels lie between neighbours along `axis`.
constexpr char axis_name(int axis) { return static_cast<char>('x' + axis); }

constexpr std::int64_t stride_of(const Int3& shape, int axis) { return Int3{1, shape[0], shape[0] * shape[1]}[axis]; }

constexpr Int3 place_of(const Int3& shape, std::int64_t offset) {
  return {offset % shape[0], offset / shape[0] % shape[1], offset / (shape[0] * shape[1])};
}

constexpr Int3 tensor_order(const Int3& values) { return {values[2], values[1], values[0]}; }

// As Python has them: (z, y, x), or (y, x) for a 2D image.
template <class T>
std::vector<T> in_tensor_order(const std::array<T, 3>& values, int dimensions) {
  return {values.rend() - dimensions, values.rend()};
}

}  // namespace trainer
