#include "model/norm_statistics.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cmath>

#include "model/layers.h"

namespace trainer {
namespace {

// Calls `use(sample, channel, mean, inverse standard deviation)`.
template <class Use>
void each_statistic(const at::Tensor& moments, double voxels, const Use& use) {
  const auto sums = moments.accessor<double, 3>();
  for (std::int64_t sample = 0; sample < moments.size(0); ++sample) {
    for (std::int64_t channel = 0; channel < moments.size(2); ++channel) {
      const double mean = sums[sample][0][channel] / voxels;
      use(sample, channel, mean, inverse_std_of(mean, sums[sample][1][channel] / voxels));
    }
  }
}

// By hand, since LibTorch would take thirty operators for these few numbers.
struct AffineOfNorm : torch::autograd::Function<AffineOfNorm> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& moments,
                            const at::Tensor& scale, const at::Tensor& bias, double voxels) {
    at::Tensor result = at::empty(moments.sizes(), at::kFloat);
    auto affine = result.accessor<float, 3>();
    const auto scales = scale.accessor<float, 1>();
    const auto biases = bias.accessor<float, 1>();
    each_statistic(moments, voxels, [&](std::int64_t sample, std::int64_t channel, double mean, double inverse) {
      affine[sample][0][channel] = static_cast<float>(scales[channel] * inverse);
      affine[sample][1][channel] = static_cast<float>(biases[channel] - (mean * scales[channel] * inverse));
    });
    context->save_for_backward({moments, scale});
    context->saved_data["voxels"] = voxels;
    return result;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& from_above) {
    const auto saved = context->get_saved_variables();
    const double voxels = context->saved_data.at("voxels").toDouble();
    torch::autograd::variable_list gradients{at::empty(saved[0].sizes(), at::kDouble), at::zeros(saved[1].sizes()),
                                             at::zeros(saved[1].sizes()), at::Tensor()};
    const auto daffine = from_above[0].accessor<float, 3>();
    const auto scales = saved[1].accessor<float, 1>();
    auto dmoments = gradients[0].accessor<double, 3>();
    auto dscale = gradients[1].accessor<float, 1>();
    auto dbias = gradients[2].accessor<float, 1>();
    each_statistic(saved[0], voxels, [&](std::int64_t sample, std::int64_t channel, double mean, double inverse) {
      const double dshift = daffine[sample][1][channel];
      const double against_normalized = inverse * (daffine[sample][0][channel] - (mean * dshift));
      const double dvariance = -0.5 * scales[channel] * inverse * inverse * against_normalized;
      dmoments[sample][0][channel] = ((-scales[channel] * inverse * dshift) - (2 * mean * dvariance)) / voxels;
      dmoments[sample][1][channel] = dvariance / voxels;
      dscale[channel] += static_cast<float>(against_normalized);
      dbias[channel] += static_cast<float>(dshift);
    });
    return gradients;
  }
};

}  // namespace

double inverse_std_of(double mean, double mean_square) {
  const double variance = std::isfinite(mean_square) ? std::max(mean_square - (mean * mean), 0.0) : NAN;
  return 1 / std::sqrt(variance + norm_epsilon);
}

at::Tensor affine_of_norm(const at::Tensor& moments, std::int64_t voxels, const at::Tensor& scale,
                          const at::Tensor& bias) {
  return AffineOfNorm::apply(moments, scale, bias, static_cast<double>(voxels));
}

at::Tensor through_moments(const at::Tensor& gradient) {
  at::Tensor affine = gradient.flip(1).to(at::kFloat).contiguous();
  affine.select(1, 0).mul_(2);
  return affine;
}

}  // namespace trainer
