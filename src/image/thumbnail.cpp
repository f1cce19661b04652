#include "image/thumbnail.h"

#include <algorithm>
#include <numeric>

#include "image/intensity.h"

namespace trainer {
namespace {

constexpr std::int64_t side = 4;
constexpr Int3 blocks{side, side, side};

// Blocks overlap where `side` does not divide the box, so that a mirrored image has the mirrored blocks.
Box block_of(const Box& box, const Int3& place) {
  Box block;
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t size = box.shape()[axis];
    block.begin[axis] = box.begin[axis] + (place[axis] * size / side);
    block.end[axis] = box.end[axis] - ((side - 1 - place[axis]) * size / side);
  }
  return block;
}

float mean_within(const Image& image, const Box& box) {
  double sum = 0;
  for (std::int64_t z = box.begin[2]; z < box.end[2]; ++z) {
    for (std::int64_t y = box.begin[1]; y < box.end[1]; ++y) {
      const auto row = image.channel(0).subspan(offset_of(image.shape, box.begin[0], y, z), box.shape()[0]);
      sum = std::accumulate(row.begin(), row.end(), sum);
    }
  }
  return static_cast<float>(sum / static_cast<double>(product(box.shape())));
}

}  // namespace

std::vector<float> thumbnail_of(const Image& image, const Box& box) {
  std::vector<float> means(product(blocks));
  for (std::int64_t i = 0; i < std::ssize(means) && !box.empty(); ++i)
    means[i] = mean_within(image, block_of(box, place_of(blocks, i)));
  const Moments moments = moments_of(means);
  for (float& mean : means)
    mean = moments.deviation > 0 ? static_cast<float>((mean - moments.mean) / moments.deviation) : 0;
  return means;
}

std::vector<float> reorient_thumbnail(const std::vector<float>& thumbnail, const Orientation& orientation) {
  Image image(blocks, 1);
  std::ranges::copy(thumbnail, image.voxels.begin());
  return reorient(std::move(image), orientation).voxels;
}

}  // namespace trainer
