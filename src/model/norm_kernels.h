#pragma once

#include <cstdint>
#include <span>

// The CPU loops of instance norm with leaky ReLU, on channels-last values. Each takes `count` values as rows as wide
// as its coefficient arrays, which repeat the channels. Columns never mix, so every instruction set gives the same
// bits.
namespace trainer::norm_kernels {

struct BFloat16 {
  std::uint16_t bits;
};

// y = leaky_relu(scale * x + shift)
struct Activation {
  std::span<const float> scale;
  const float* shift;
  float negative_slope;
};

// T is float or BFloat16. Below, g is the gradient at the input of the leaky ReLU.
template <class T>
struct Loops {
  // Adds x and x^2.
  static void add_moments(const T* x, std::int64_t count, std::span<float> sums, float* squares);

  static void activate(const T* x, std::int64_t count, const Activation& activation, T* y);

  // Adds g and g * x.
  static void add_gradients(const T* x, const T* dy, std::int64_t count, const Activation& activation, float* sums,
                            float* products);

  // dx = scale * g + slope * x + offset
  static void input_gradient(const T* x, const T* dy, std::int64_t count, const Activation& activation,
                             const float* slope, const float* offset, T* dx);
};

}  // namespace trainer::norm_kernels
