#include "model/norm_activation.h"

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/zeros.h>
#include <torch/csrc/autograd/custom_function.h>

#include <cmath>
#include <numeric>

#include "device/tensors.h"
#include "kernels/operators.h"
#include "kernels/verification.h"
#include "model/layers.h"
#include "model/norm_kernels.h"
#include "model/norm_statistics.h"

namespace trainer {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr auto channels_last = at::MemoryFormat::ChannelsLast3d;

// Cuts each sample into chunks of rows, whose width is a whole number of voxels and of vectors. The cuts depend on the
// shape alone, so sums are the same with any number of threads.
class Chunks {
 public:
  explicit Chunks(const at::Tensor& x)
      : samples(x.size(0)),
        channels(x.size(1)),
        voxels(x.numel() / samples / channels),
        width(std::lcm(channels, channels > 64 ? 16 : 128)),
        chunk_size_(width * 128),
        per_sample_(((voxels * channels) + chunk_size_ - 1) / chunk_size_) {}

  // Calls `body(chunk, sample, offset, count)`, on LibTorch's threads.
  template <class Body>
  void each(const Body& body) const {
    at::parallel_for(0, samples * per_sample_, 2, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t chunk = begin; chunk < end; ++chunk) {
        const std::int64_t sample = chunk / per_sample_;
        const std::int64_t start = chunk % per_sample_ * chunk_size_;
        body(chunk, sample, (sample * voxels * channels) + start, std::min(chunk_size_, (voxels * channels) - start));
      }
    });
  }

  // Two sums for each sample and channel. `add(sample, offset, count, first, second)` adds to two rows.
  template <class Add>
  std::vector<std::array<double, 2>> sum(const Add& add) const {
    std::vector<float> rows(static_cast<std::size_t>(samples * per_sample_ * 2 * width));
    each([&](std::int64_t chunk, std::int64_t sample, std::int64_t offset, std::int64_t count) {
      add(sample, offset, count, &rows[2 * chunk * width], &rows[((2 * chunk) + 1) * width]);
    });
    std::vector<std::array<double, 2>> totals(static_cast<std::size_t>(samples * channels));
    for (std::int64_t row = 0; row < samples * per_sample_ * 2; ++row) {
      auto* total = &totals[row / 2 / per_sample_ * channels];
      for (std::int64_t column = 0; column < width; column += channels) {
        for (std::int64_t c = 0; c < channels; ++c) total[c][row % 2] += rows[(row * width) + column + c];
      }
    }
    return totals;
  }

  // A row for each sample, from `value(sample * channels + channel)`.
  template <class Value>
  std::vector<float> spread(const Value& value) const {
    std::vector<float> rows(static_cast<std::size_t>(samples * width));
    for (std::int64_t i = 0; i < samples * width; ++i)
      rows[i] = static_cast<float>(value((i / width * channels) + (i % channels)));
    return rows;
  }

  const std::int64_t samples;
  const std::int64_t channels;
  const std::int64_t voxels;
  const std::int64_t width;

 private:
  const std::int64_t chunk_size_;
  const std::int64_t per_sample_;
};

struct Statistic {
  double mean;
  double inverse_std;
  double scale;  // weight * inverse_std
  double shift;
};

class Activations {
 public:
  Activations(const Chunks& chunks, const Statistic* statistics, double slope)
      : width_(chunks.width),
        slope_(static_cast<float>(slope)),
        scale_(chunks.spread([&](std::int64_t i) { return statistics[i].scale; })),
        shift_(chunks.spread([&](std::int64_t i) { return statistics[i].shift; })) {}

  norm_kernels::Activation of(std::int64_t sample) const {
    return {.scale = std::span(scale_).subspan(sample * width_, width_),
            .shift = &shift_[sample * width_],
            .negative_slope = slope_};
  }

 private:
  std::int64_t width_;
  float slope_;
  std::vector<float> scale_;
  std::vector<float> shift_;
};

template <class T>
T* values_of(const at::Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

template <class T>
struct NormActivation : torch::autograd::Function<NormActivation<T>> {
  using Loops = norm_kernels::Loops<T>;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& x, const at::Tensor& weight,
                            const at::Tensor& bias, double slope) {
    const Chunks chunks(x);
    const T* in = values_of<T>(x);
    const auto moments =
        chunks.sum([&](std::int64_t, std::int64_t offset, std::int64_t count, float* sums, float* squares) {
          Loops::add_moments(in + offset, count, std::span(sums, chunks.width), squares);
        });
    const at::Tensor saved = at::empty({std::ssize(moments), 4}, at::kDouble);
    auto* statistics = values_of<Statistic>(saved);
    const auto voxels = static_cast<double>(chunks.voxels);
    for (std::int64_t i = 0; i < std::ssize(moments); ++i) {
      const double mean = moments[i][0] / voxels;
      const double inverse = inverse_std_of(mean, moments[i][1] / voxels);
      const double scale = values_of<float>(weight)[i % chunks.channels] * inverse;
      statistics[i] = {.mean = mean,
                       .inverse_std = inverse,
                       .scale = scale,
                       .shift = values_of<float>(bias)[i % chunks.channels] - (mean * scale)};
    }

    const Activations activations(chunks, statistics, slope);
    at::Tensor y = at::empty_like(x, channels_last);
    T* out = values_of<T>(y);
    chunks.each([&](std::int64_t, std::int64_t sample, std::int64_t offset, std::int64_t count) {
      Loops::activate(in + offset, count, activations.of(sample), out + offset);
    });
    context->save_for_backward({x, saved});
    context->saved_data["slope"] = slope;
    return y;
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor dy = gradients[0].contiguous(channels_last);
    const Chunks chunks(dy);
    const T* in = values_of<T>(saved[0]);
    const T* from_above = values_of<T>(dy);
    const auto* statistics = values_of<Statistic>(saved[1]);
    const Activations activations(chunks, statistics, context->saved_data.at("slope").toDouble());
    const auto sums =
        chunks.sum([&](std::int64_t sample, std::int64_t offset, std::int64_t count, float* first, float* second) {
          Loops::add_gradients(in + offset, from_above + offset, count, activations.of(sample), first, second);
        });

    const auto against_normalized = [&](std::int64_t i) {
      return statistics[i].inverse_std * (sums[i][1] - (statistics[i].mean * sums[i][0]));
    };
    const at::Tensor dweight = at::zeros({chunks.channels}, at::kFloat);
    const at::Tensor dbias = at::zeros({chunks.channels}, at::kFloat);
    for (std::int64_t i = 0; i < std::ssize(sums); ++i) {
      values_of<float>(dweight)[i % chunks.channels] += static_cast<float>(against_normalized(i));
      values_of<float>(dbias)[i % chunks.channels] += static_cast<float>(sums[i][0]);
    }

    const auto voxels = static_cast<double>(chunks.voxels);
    const auto slope_at = [&](std::int64_t i) {
      return -statistics[i].scale * statistics[i].inverse_std * against_normalized(i) / voxels;
    };
    const auto slopes = chunks.spread(slope_at);
    const auto offsets = chunks.spread([&](std::int64_t i) {
      return (-statistics[i].scale * sums[i][0] / voxels) - (slope_at(i) * statistics[i].mean);
    });
    const at::Tensor dx = at::empty_like(dy, channels_last);
    T* out = values_of<T>(dx);
    chunks.each([&](std::int64_t, std::int64_t sample, std::int64_t offset, std::int64_t count) {
      Loops::input_gradient(in + offset, from_above + offset, count, activations.of(sample),
                            &slopes[sample * chunks.width], &offsets[sample * chunks.width], out + offset);
    });
    return {dx, dweight, dbias, at::Tensor()};
  }
};

// Its samples have several parts each, and its channels do not divide a block.
kernels::Comparison norm_comparison() {
  return {
      .shapes = {{2, 24, 11, 19, 23}, {24}, {24}},
      .ours =
          [](const auto& in) { return kernels::norm_and_activate(in[0], in[1], in[2], negative_slope, norm_epsilon); },
      .reference = [](const auto& in) { return norm_and_activate_generic(in[0], in[1], in[2], negative_slope); }};
}

}  // namespace

bool has_fused_norm(const at::Tensor& x) {
  return kernels::can_take_features(x) && kernels::is_verified("instance norm", x, norm_comparison);
}

at::Tensor norm_and_activate(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, double slope) {
  if (has_fused_norm(x)) return kernels::norm_and_activate(x, weight, bias, slope, norm_epsilon);
  if (!uses_cpu_kernels(x.device())) return norm_and_activate_generic(x, weight, bias, slope);
  const at::Tensor packed = x.contiguous(channels_last);
  if (x.scalar_type() == at::kBFloat16) {
    return NormActivation<norm_kernels::BFloat16>::apply(packed, weight, bias, slope);
  }
  return NormActivation<float>::apply(packed.to(at::kFloat), weight, bias, slope).to(x.scalar_type());
}

at::Tensor norm_and_activate_generic(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias,
                                     double slope) {
  // A batch norm of one sample is its instance norm. Unlike the group and instance norms, it stays channels-last and in
  // the input's precision on CUDA, where its fast kernels want four dimensions.
  const auto normalize = [&](const at::Tensor& sample) {
    return std::get<0>(at::native_batch_norm(sample, weight, bias, {}, {}, /*training=*/true, 0, norm_epsilon));
  };
  // The axes are merged and split in memory order. In any other, a view of a single sample gets a batch stride that
  // makes the next convolution choose NCDHW.
  const at::Tensor voxels = x.contiguous(channels_last).movedim(1, -1);
  at::Tensor y = voxels.flatten(1, 2).movedim(-1, 1);
  if (y.size(0) == 1) {
    y = normalize(y);
  } else {
    std::vector<at::Tensor> samples = y.split(1);
    for (at::Tensor& sample : samples) sample = normalize(sample);
    y = at::cat(samples);
  }
  return at::leaky_relu_(y, slope).movedim(1, -1).reshape(voxels.sizes()).movedim(-1, 1);
}

}  // namespace trainer
