#include "task/segmentation/sum_kernels.h"

#include <cmath>

#include "base/simd.h"
#include "base/simd_math.h"
#include "image/volume.h"

namespace trainer::sum_kernels {
namespace {

using Lanes = std::array<float, longest_chunk>;

// A chunk's voxels, for one output at a time. Where a voxel is ignored, the three public values are 0.
class Voxels {
 public:
  Voxels(const Chunk& chunk, const Outputs& outputs) : chunk_(chunk), outputs_(outputs) {
    each([&](std::int64_t i) { labels_[i] = chunk.labels[i]; });
    if (outputs.softmax) find_totals();
  }

  template <class Body>
  void each(Body body) const {
    simd::each(std::ssize(chunk_.labels), body);
  }

  void look_at(std::int64_t output) {
    truth.fill(0);
    for (const int label : outputs_.classes[output]) {
      each([&](std::int64_t i) { truth[i] = labels_[i] == label ? 1 : truth[i]; });
    }
    outputs_.softmax ? apply_softmax(logits_of(output)) : apply_sigmoid(logits_of(output));
  }

  Lanes truth{};
  Lanes probability{};
  Lanes cross_entropy{};

 private:
  const float* logits_of(std::int64_t output) const { return chunk_.logits + (output * chunk_.stride); }

  // A product, so that logits that are not finite spoil the loss wherever they are.
  float if_counted(std::int64_t i, float value) const { return value * (labels_[i] == ignored_class ? 0.0F : 1.0F); }

  void find_totals() {
    highest_.fill(-INFINITY);
    for (std::int64_t output = 0; output < std::ssize(outputs_.classes); ++output) {
      each([&, logits = logits_of(output)](std::int64_t i) { highest_[i] = simd::max(highest_[i], logits[i]); });
    }
    for (std::int64_t output = 0; output < std::ssize(outputs_.classes); ++output) {
      each([&, logits = logits_of(output)](std::int64_t i) { log_total_[i] += simd::exp(logits[i] - highest_[i]); });
    }
    each([&](std::int64_t i) { log_total_[i] = simd::log(log_total_[i]); });
  }

  void apply_softmax(const float* logits) {
    each([&](std::int64_t i) {
      const float surprise = log_total_[i] + (highest_[i] - logits[i]);
      probability[i] = if_counted(i, simd::exp(-surprise));
      cross_entropy[i] = truth[i] * surprise;
    });
  }

  void apply_sigmoid(const float* logits) {
    each([&](std::int64_t i) {
      const float logit = logits[i];
      const float odds = simd::exp(-std::abs(logit));  // of the less likely outcome
      probability[i] = if_counted(i, (logit < 0 ? odds : 1) / (1 + odds));
      cross_entropy[i] = if_counted(i, simd::max(logit, 0) - (logit * truth[i]) + simd::log(1 + odds));
    });
  }

  const Chunk& chunk_;
  const Outputs& outputs_;
  std::array<int, longest_chunk> labels_{};
  Lanes highest_{};
  Lanes log_total_{};
};

void differentiate_sigmoid(const Chunk& chunk, const Outputs& outputs, const Sums* gradients, float* result) {
  Voxels voxels(chunk, outputs);
  for (std::int64_t output = 0; output < std::ssize(outputs.classes); ++output) {
    voxels.look_at(output);
    voxels.each([&, by = gradients[output], to = result + (output * chunk.stride)](std::int64_t i) {
      const float p = voxels.probability[i];
      const float truth = voxels.truth[i];
      to[i] = (((by.overlap * truth) + by.predicted) * p * (1 - p)) + (by.cross_entropy * (p - truth));
    });
  }
}

// With g the gradient at each log-probability, that at a logit is g - probability * (the sum of all g).
void differentiate_softmax(const Chunk& chunk, const Outputs& outputs, const Sums* gradients, float* result) {
  Voxels voxels(chunk, outputs);
  Lanes total{};
  for (std::int64_t output = 0; output < std::ssize(outputs.classes); ++output) {
    voxels.look_at(output);
    voxels.each([&, by = gradients[output], to = result + (output * chunk.stride)](std::int64_t i) {
      const float truth = voxels.truth[i];
      const float g = (((by.overlap * truth) + by.predicted) * voxels.probability[i]) - (by.cross_entropy * truth);
      to[i] = g;
      total[i] += g;
    });
  }
  for (std::int64_t output = 0; output < std::ssize(outputs.classes); ++output) {
    voxels.look_at(output);
    voxels.each(
        [&, to = result + (output * chunk.stride)](std::int64_t i) { to[i] -= voxels.probability[i] * total[i]; });
  }
}

}  // namespace

void sum(const Chunk& chunk, const Outputs& outputs, Sums* sums) {
  simd::run([&] {
    Voxels voxels(chunk, outputs);
    const auto total = [&](auto term) { return simd::sum<float>(std::ssize(chunk.labels), term); };
    for (std::int64_t output = 0; output < std::ssize(outputs.classes); ++output) {
      voxels.look_at(output);
      sums[output] = {.overlap = total([&](std::int64_t i) { return voxels.probability[i] * voxels.truth[i]; }),
                      .predicted = total([&](std::int64_t i) { return voxels.probability[i]; }),
                      .truth = total([&](std::int64_t i) { return voxels.truth[i]; }),
                      .cross_entropy = total([&](std::int64_t i) { return voxels.cross_entropy[i]; })};
    }
  });
}

void differentiate(const Chunk& chunk, const Outputs& outputs, const Sums* gradients, float* result) {
  simd::run([&] {
    outputs.softmax ? differentiate_softmax(chunk, outputs, gradients, result)
                    : differentiate_sigmoid(chunk, outputs, gradients, result);
  });
}

}  // namespace trainer::sum_kernels
