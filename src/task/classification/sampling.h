#pragma once

#include <span>

#include "config/key.h"
#include "image/bitmap.h"
#include "sampling/sample.h"

namespace trainer {

struct ImageAugmentation {
  void bind(KeyBinder& key);

  double mirror = 0.5;
  Range aspect_range{0.75, 4.0 / 3};
  double colour_jitter = 0.4;
  double mixup = 0;
  double label_smoothing = 0;
  Range crop_range{1, 1};  // ImageKeys binds it, since its default depends on the data
};

// Each image comes once an epoch. One that is not usable is replaced by any other.
std::vector<Draw> draw_images(const BatchRequest& request);

// 1 for each class that is `shown`, and 0 for the others, or unknown_target if the image's dataset lacks that class.
std::vector<float> class_targets(const std::vector<int>& shown, const std::vector<bool>& annotated, HeadType type);

// A random resized crop, perhaps flipped, with colour jitter. Its one target is "classes", with label smoothing.
Sample make_image_sample(const Bitmap& bitmap, std::vector<float> targets, const Draw& draw, const Plan& plan,
                         const ImageAugmentation& augment);

// Blends the first sample with the last, the second with the last but one, and so on, images and targets alike.
void mix_up(std::span<Sample> batch, double alpha);

}  // namespace trainer
