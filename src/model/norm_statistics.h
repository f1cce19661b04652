#pragma once

#include <ATen/core/Tensor.h>

// Instance norm, apart from all that touches a voxel. Moments are the sums of a sample's values and of their squares,
// as (sample, 2, channel) in fp64. An affine has the same shape in fp32, with a scale and a shift.
namespace trainer {

// Of values with this mean and this mean of squares. Squares that overflow must spoil the result, not flatten it.
double inverse_std_of(double mean, double mean_square);

// The affine that normalises the values, and then applies the norm's own scale and bias. It has a gradient.
at::Tensor affine_of_norm(const at::Tensor& moments, std::int64_t voxels, const at::Tensor& scale,
                          const at::Tensor& bias);

// From the moments' gradient: the affine of the values that they add to the values' own gradient.
at::Tensor through_moments(const at::Tensor& gradient);

}  // namespace trainer
