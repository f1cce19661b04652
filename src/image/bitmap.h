#pragma once

#include <variant>

#include "config/plan.h"
#include "image/volume.h"

// 2D images to classify. They keep their compact form until a part of one is resized.
namespace trainer {

// Rows from the top, with the channels of a pixel together: grey, or red, green and blue.
struct Bitmap {
  std::int64_t width = 0;
  std::int64_t height = 0;
  std::int64_t channels = 0;
  std::variant<std::vector<std::uint8_t>, std::vector<std::uint16_t>> values;
};

// In pixels, from the image's top left corner.
struct Rectangle {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;
};

// The rectangle as a square of red, green and blue from 0 to 1. The filter is Pillow's bicubic, which widens as the
// image shrinks, since pretrained weights have learnt on that.
Image resized_crop(const Bitmap& bitmap, const Rectangle& box, std::int64_t side);

// The network's normalised input for an image, outside training.
Image view_to_classify(const Bitmap& bitmap, const Plan& plan);

}  // namespace trainer
