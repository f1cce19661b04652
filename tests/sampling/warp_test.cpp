#include "sampling/warp.h"

#include <cmath>

#include "sampling/intensity_augmentation.h"
#include "sampling/placement.h"
#include "tests/instruction_sets.h"
#include "tests/support.h"

namespace trainer {
namespace {

Image noise(const Int3& shape, std::int64_t channels) {
  Image image(shape, channels);
  Random(Key(1)).fill_normal(image.voxels, 1);
  return image;
}

Mask classes_of(const Image& image) {
  Mask mask(image.shape, 1);
  std::ranges::transform(image.channel(0), mask.voxels.begin(), [](float value) { return 1 + std::abs(3 * value); });
  return mask;
}

Real3 place_in_scan(const Placement& placement, const Int3& voxel) {
  Real3 place = placement.origin;
  for (int axis = 0; axis < 3; ++axis) {
    for (int i = 0; i < 3; ++i) place[i] += static_cast<double>(voxel[axis]) * placement.axes[axis][i];
  }
  return place;
}

// By the definition: each voxel of the scan, weighted by `kernel` of its distance along each axis.
template <class T, class Kernel>
double value_at(const Volume<T>& volume, std::int64_t channel, const Real3& place, Kernel kernel) {
  double sum = 0;
  for (std::int64_t offset = 0; offset < product(volume.shape); ++offset) {
    const Int3 voxel = place_of(volume.shape, offset);
    double weight = 1;
    for (int axis = 0; axis < 3; ++axis) weight *= kernel(place[axis] - static_cast<double>(voxel[axis]));
    sum += weight * volume.channel(channel)[offset];
  }
  return sum;
}

TEST(Warp, IsTrilinearOrNearestWithZerosOutside) {
  const Int3 patch{131, 3, 2};  // its rows are longer than a stretch
  const Placement turned{.origin = {-1.375, 0.625, -0.75},
                         .axes = {{{0.0625, -0.0078125, 0.03125}, {0.5, 1.25, 0}, {-0.25, 0.125, 0.875}}}};
  const Placement mirrored{.origin = {129, -1, 1}, .axes = {{{-1, 0, 0}, {0, 1, 0}, {0, 0, -1}}}};
  const auto tent = [](double distance) { return std::max(0.0, 1 - std::abs(distance)); };
  const auto box = [](double distance) { return distance >= -0.5 && distance < 0.5 ? 1.0 : 0.0; };
  for (const Int3& shape : {Int3{5, 3, 4}, Int3{1, 3, 2}, Int3{4, 1, 2}, Int3{4, 3, 1}, Int3{1, 1, 1}}) {
    const Image image = noise(shape, 2);
    const Mask mask = classes_of(image);
    for (const Placement& placement : {turned, mirrored}) {
      const Image values = warp(image, placement, patch);
      const Mask labels = warp(mask, placement, patch);
      EXPECT_GT(std::ranges::max(labels.voxels), 0);
      for (std::int64_t i = 0; i < product(patch); ++i) {
        const Real3 place = place_in_scan(placement, place_of(patch, i));
        for (const int c : {0, 1}) ASSERT_NEAR(values.channel(c)[i], value_at(image, c, place, tent), 1e-5);
        ASSERT_EQ(labels.voxels[i], value_at(mask, 0, place, box));
      }
    }
  }
}

TEST(Warp, PadsEachChannelWithItsOwnValue) {
  const Int3 patch{9, 7, 6};
  const std::vector<float> padding{-2, 0.5};
  const Placement turned{.origin = {-1.375, -0.625, -0.75},
                         .axes = {{{0.75, -0.125, 0.25}, {0.5, 1.25, 0}, {-0.25, 0.125, 0.875}}}};
  for (const Int3& shape : {Int3{5, 3, 4}, Int3{4, 3, 1}}) {
    const Image image = noise(shape, 2);
    Image shifted = noise(shape, 2);
    for (const int c : {0, 1}) {
      for (float& value : shifted.channel(c)) value -= padding[c];
    }
    for (const Placement& placement : {turned, Placement{.origin = {-2, -1, -1}}}) {
      const Image padded = warp(image, placement, patch, padding);
      const Image with_zeros = warp(shifted, placement, patch);
      for (std::int64_t i = 0; i < product(patch); ++i) {
        for (const int c : {0, 1}) ASSERT_NEAR(padded.channel(c)[i], with_zeros.channel(c)[i] + padding[c], 1e-5);
      }
    }
  }
}

using Sampling = EachInstructionSet;
INSTANTIATE_TEST_SUITE_P(Wider, Sampling, wider_instruction_sets());

TEST_P(Sampling, EveryChangeGivesThePortableBits) {
  const Image image = noise({70, 31, 23}, 2);
  const Mask mask = classes_of(image);
  const Int3 patch{67, 29, 25};
  const Augmentation all = Augmentation{1, 1, 0.5, 1, 1, 1, 1, 1, 1, 1}.resolved();
  for (std::uint64_t seed = 0; seed < 8; ++seed) {
    const Placement placement = draw_placement({.image = image, .label = mask}, patch, false, all, Key(seed));
    expect_portable_bits([&] {
      Image warped = warp(image, placement, patch, std::array{-1.5F, 0.0F});
      augment_intensities(warped, all, Key(seed));
      return warped.voxels;
    });
    expect_portable_bits([&] { return warp(mask, placement, patch).voxels; });
  }
}

}  // namespace
}  // namespace trainer
