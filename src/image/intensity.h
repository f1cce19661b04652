#pragma once

#include <span>

#include "config/plan.h"
#include "image/volume.h"

namespace trainer {

struct Moments {
  double mean = 0;
  double deviation = 0;
};

// `values` must not be empty.
Moments moments_of(std::span<const float> values);

struct Extremes {
  float low = 0;
  float high = 0;
};

// `values` must not be empty.
Extremes extremes_of(std::span<const float> values);

void normalize(std::span<float> values, const ChannelPlan& plan);
void normalize(Image& image, const std::vector<ChannelPlan>& channels);

// Z-score normalisation of the voxels at which `inside` is 1, with their own statistics. The others become 0.
void normalize_inside(std::span<float> values, const Mask& inside);

// The brightness of an image of red, green and blue (ITU-R BT.601).
Image to_grey(const Image& colour);

}  // namespace trainer
