#include "image/resample.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace trainer {
namespace {

// The old samples along an axis that make up one new sample.
struct Taps {
  int count = 0;
  std::array<std::int64_t, 4> index{};
  std::array<float, 4> weight{};
};

// ... b a | a b c | c b ...
std::int64_t reflect(std::int64_t index, std::int64_t size) {
  index = ((index % (2 * size)) + (2 * size)) % (2 * size);
  return index < size ? index : (2 * size) - 1 - index;
}

std::vector<Taps> taps_along(std::int64_t size, std::int64_t new_size, Interpolation method) {
  std::vector<Taps> all(static_cast<std::size_t>(new_size));
  for (std::int64_t i = 0; i < new_size; ++i) {
    const double centre = (static_cast<double>(i) + 0.5) * static_cast<double>(size) / static_cast<double>(new_size);
    auto first = static_cast<std::int64_t>(std::floor(centre - 0.5));
    const auto t = static_cast<float>(centre - 0.5 - static_cast<double>(first));
    const float u = 1 - t;
    Taps& taps = all[i];
    if (method == Interpolation::nearest || size == new_size) {
      first = static_cast<std::int64_t>(centre);
      taps = {.count = 1, .weight = {1}};
    } else if (method == Interpolation::linear) {
      taps = {.count = 2, .weight = {u, t}};
    } else {
      --first;
      const auto inner = [](float d) { return ((d * d * (d - 2) * 3) + 4) / 6; };
      taps = {.count = 4, .weight = {u * u * u / 6, inner(t), inner(u), t * t * t / 6}};
    }
    for (int k = 0; k < taps.count; ++k) taps.index[k] = reflect(first + k, size);
  }
  return all;
}

// Turns `size` rows of `width` samples into B-spline coefficients along the rows' axis: a recursive filter run
// forwards and backwards (Unser, 1999).
void to_spline_coefficients(float* rows, std::int64_t size, std::int64_t width) {
  constexpr float pole = std::numbers::sqrt3_v<float> - 2;
  constexpr int horizon = 14;  // the pole to this power is below a float's precision
  for (std::int64_t x = 0; x < width; ++x) {
    float before = 0;
    for (int k = horizon; k >= 0; --k) before = rows[((k < size ? k : reflect(k, size)) * width) + x] + (pole * before);
    rows[x] = 6 * (rows[x] + (pole * before));
  }
  const std::int64_t last = (size - 1) * width;
  for (std::int64_t i = width; i < last + width; ++i) rows[i] = (6 * rows[i]) + (pole * rows[i - width]);
  for (std::int64_t x = 0; x < width; ++x) rows[last + x] *= pole / (pole - 1);
  for (std::int64_t i = last - 1; i >= 0; --i) rows[i] = pole * (rows[i + width] - rows[i]);
}

Image resample_axis(Image image, int axis, std::int64_t new_size, Interpolation method) {
  const std::int64_t size = image.shape[axis];
  if (size == new_size) return image;
  Int3 shape = image.shape;
  shape[axis] = new_size;
  Image result(shape, image.channels);
  const std::int64_t width = Int3{1, shape[0], shape[0] * shape[1]}[axis];
  const auto all_taps = taps_along(size, new_size, method);
  float* out = result.voxels.data();
  for (std::int64_t block = 0; block < std::ssize(image.voxels); block += size * width) {
    float* rows = &image.voxels[block];
    if (method == Interpolation::cubic) to_spline_coefficients(rows, size, width);
    for (const Taps& taps : all_taps) {
      for (int k = 0; k < taps.count; ++k) {
        const float* row = rows + (taps.index[k] * width);
        const float weight = taps.weight[k];
        for (std::int64_t x = 0; x < width; ++x) out[x] += weight * row[x];
      }
      out += width;
    }
  }
  return result;
}

struct Neighbour {
  std::int64_t offset;
  float weight;
};

// Makes a mask of `shape`; `choose` gets each voxel's neighbours in a volume of `old_shape`.
template <class Choose>
Mask choose_from_neighbours(const Int3& old_shape, const Int3& shape, const Interpolations& methods, Choose choose) {
  std::array<std::vector<Taps>, 3> taps;
  for (int axis = 0; axis < 3; ++axis) {
    taps[axis] = taps_along(old_shape[axis], shape[axis], std::min(methods[axis], Interpolation::linear));
  }
  Mask result(shape, 1);
  std::uint8_t* out = result.voxels.data();
  std::array<Neighbour, 8> neighbours{};
  for (const Taps& z : taps[2]) {
    for (const Taps& y : taps[1]) {
      for (const Taps& x : taps[0]) {
        std::size_t count = 0;
        for (int k = 0; k < z.count; ++k) {
          for (int j = 0; j < y.count; ++j) {
            for (int i = 0; i < x.count; ++i) {
              neighbours[count++] = {.offset = offset_of(old_shape, x.index[i], y.index[j], z.index[k]),
                                     .weight = x.weight[i] * y.weight[j] * z.weight[k]};
            }
          }
        }
        *out++ = choose(std::span<const Neighbour>(neighbours).first(count));
      }
    }
  }
  return result;
}

}  // namespace

Int3 shape_at_spacing(const Int3& shape, const Real3& spacing, const Real3& new_spacing) {
  Int3 result{};
  for (int axis = 0; axis < 3; ++axis) {
    const double size = static_cast<double>(shape[axis]) * spacing[axis] / new_spacing[axis];
    result[axis] = std::llround(std::clamp(size, 1.0, 0x1p20));  // so that a product of three cannot overflow
  }
  return result;
}

Interpolations sparing_coarse_axis(Interpolation method, const Real3& spacing, const Real3& new_spacing) {
  Interpolations methods{method, method, method};
  for (const Real3& each : {spacing, new_spacing}) {
    const auto* const coarsest = std::ranges::max_element(each);
    if (*coarsest > 3 * std::ranges::min(each) && std::ranges::count(each, *coarsest) == 1) {
      methods[coarsest - each.begin()] = Interpolation::nearest;
      break;
    }
  }
  return methods;
}

Image resample(Image image, const Int3& shape, const Interpolations& methods) {
  if (image.shape == shape) return image;
  std::vector<std::ranges::minmax_result<float>> ranges;
  for (std::int64_t c = 0; c < image.channels; ++c) ranges.push_back(std::ranges::minmax(image.channel(c)));

  std::array axes{2, 1, 0};  // those that shrink go first, which saves time and memory
  std::ranges::stable_sort(axes, {},
                           [&](int a) { return static_cast<double>(shape[a]) / static_cast<double>(image.shape[a]); });
  for (const int axis : axes) image = resample_axis(std::move(image), axis, shape[axis], methods[axis]);

  for (std::int64_t c = 0; c < image.channels; ++c) {
    for (float& value : image.channel(c)) value = std::clamp(value, ranges[c].min, ranges[c].max);
  }
  return image;
}

Mask resample(Mask mask, const Int3& shape, const Interpolations& methods) {
  if (mask.shape == shape) return mask;
  std::array<float, ignored_class + 1> votes{};
  return choose_from_neighbours(mask.shape, shape, methods, [&](std::span<const Neighbour> neighbours) {
    std::uint8_t winner = mask.voxels[neighbours[0].offset];
    for (const auto& neighbour : neighbours) {
      const std::uint8_t label = mask.voxels[neighbour.offset];
      votes[label] += neighbour.weight;
      if (votes[label] > votes[winner]) winner = label;
    }
    for (const auto& neighbour : neighbours) votes[mask.voxels[neighbour.offset]] = 0;
    return winner;
  });
}

void resample_by_slices(const Int3& old_shape, const Int3& shape, const Interpolations& methods,
                        const std::function<const Image&(std::int64_t z)>& old_slice,
                        const std::function<void(std::int64_t z, const Image& slice)>& take) {
  for (std::int64_t z = 0; const Taps& taps : taps_along(old_shape[2], shape[2], methods[2])) {
    Image slice = old_slice(taps.index[0]);
    if (taps.count == 2) {
      const Image& next = old_slice(taps.index[1]);
      for (std::size_t i = 0; i < next.voxels.size(); ++i) {
        slice.voxels[i] += taps.weight[1] * (next.voxels[i] - slice.voxels[i]);
      }
    }
    for (const int axis : {0, 1}) slice = resample_axis(std::move(slice), axis, shape[axis], methods[axis]);
    take(z++, slice);
  }
}

}  // namespace trainer
