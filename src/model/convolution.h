#pragma once

#include <ATen/core/Tensor.h>

#include "base/triple.h"

namespace trainer {

// A convolution of channels-last `x`, padded so that only the stride changes its shape. A kernel without z goes to the
// 2D operators, which are much faster on one slice.
at::Tensor convolve(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, const Int3& stride);

// The same without a bias. On a CPU that has AVX2 but not AVX-512, oneDNN computes the weights' gradient of a
// channels-last convolution through im2col, at half the speed of the other two passes. There, this computes it
// directly.
at::Tensor convolve_with_direct_gradient(const at::Tensor& x, const at::Tensor& weight, const Int3& stride);

// That gradient, for a 3D kernel of this size. It needs AVX2, fp32, a multiple of 6 values in a row of the kernel, and
// a multiple of 16 output channels.
at::Tensor direct_weight_gradient(const at::Tensor& x, const at::Tensor& dy, const Int3& kernel, const Int3& stride);

}  // namespace trainer
