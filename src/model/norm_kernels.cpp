#include "model/norm_kernels.h"

#include <algorithm>
#include <bit>

#include "base/simd.h"

namespace trainer::norm_kernels {
namespace {

float widen(float value) { return value; }
float widen(BFloat16 value) { return std::bit_cast<float>(std::uint32_t{value.bits} << 16U); }

void narrow(float value, float& to) { to = value; }

void narrow(float value, BFloat16& to) {  // to the nearest, ties to even
  const auto bits = std::bit_cast<std::uint32_t>(value);
  to.bits = static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
}

// Calls `body(index, column)` for each value.
template <class Body>
void for_each_value(std::int64_t count, std::int64_t width, Body body) {
  simd::run([=] {
    for (std::int64_t row = 0; row < count; row += width) {
      simd::each(std::min(width, count - row), [=](std::int64_t column) { body(row + column, column); });
    }
  });
}

float factor_at(float x, const Activation& activation, std::int64_t column) {
  return (activation.scale[column] * x) + activation.shift[column] > 0 ? 1 : activation.negative_slope;
}

}  // namespace

template <class T>
void Loops<T>::add_moments(const T* x, std::int64_t count, std::span<float> sums, float* squares) {
  for_each_value(count, std::ssize(sums), [=](std::int64_t i, std::int64_t column) {
    const float value = widen(x[i]);
    sums[column] += value;
    squares[column] += value * value;
  });
}

template <class T>
void Loops<T>::activate(const T* x, std::int64_t count, const Activation& activation, T* y) {
  for_each_value(count, std::ssize(activation.scale), [=](std::int64_t i, std::int64_t column) {
    const float value = widen(x[i]);
    narrow(((activation.scale[column] * value) + activation.shift[column]) * factor_at(value, activation, column),
           y[i]);
  });
}

template <class T>
void Loops<T>::add_gradients(const T* x, const T* dy, std::int64_t count, const Activation& activation, float* sums,
                             float* products) {
  for_each_value(count, std::ssize(activation.scale), [=](std::int64_t i, std::int64_t column) {
    const float value = widen(x[i]);
    const float g = widen(dy[i]) * factor_at(value, activation, column);
    sums[column] += g;
    products[column] += g * value;
  });
}

template <class T>
void Loops<T>::input_gradient(const T* x, const T* dy, std::int64_t count, const Activation& activation,
                              const float* slope, const float* offset, T* dx) {
  for_each_value(count, std::ssize(activation.scale), [=](std::int64_t i, std::int64_t column) {
    const float value = widen(x[i]);
    const float g = widen(dy[i]) * factor_at(value, activation, column);
    narrow((activation.scale[column] * g) + (slope[column] * value) + offset[column], dx[i]);
  });
}

template struct Loops<float>;
template struct Loops<BFloat16>;

}  // namespace trainer::norm_kernels
