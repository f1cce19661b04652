#include "image/resample.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/simd.h"
#include "image/intensity.h"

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

// Lines along an axis are resampled side by side, in strips that fit the cache. A row has one sample of each line.
constexpr std::int64_t strip_width = 64;
using Row = std::array<float, strip_width>;

// Turns samples into B-spline coefficients: a recursive filter run forwards and backwards (Unser, 1999).
void to_spline_coefficients(std::span<Row> rows) {
  constexpr float pole = std::numbers::sqrt3_v<float> - 2;
  constexpr int horizon = 14;  // the pole to this power is below a float's precision
  const std::int64_t size = std::ssize(rows);
  Row before{};
  for (int k = horizon; k >= 0; --k) {
    const Row& row = rows[reflect(k, size)];
    simd::each(strip_width, [&](std::int64_t x) { before[x] = row[x] + (pole * before[x]); });
  }
  simd::each(strip_width, [&](std::int64_t x) { rows[0][x] = 6 * (rows[0][x] + (pole * before[x])); });
  for (std::int64_t i = 1; i < size; ++i) {
    simd::each(strip_width, [&](std::int64_t x) { rows[i][x] = (6 * rows[i][x]) + (pole * rows[i - 1][x]); });
  }
  for (float& value : rows.back()) value *= pole / (pole - 1);
  for (std::int64_t i = size - 2; i >= 0; --i) {
    simd::each(strip_width, [&](std::int64_t x) { rows[i][x] = pole * (rows[i + 1][x] - rows[i][x]); });
  }
}

Row blend(std::span<const Row> rows, const Taps& taps) {
  Row result{};
  for (int k = 0; k < taps.count; ++k) {
    const Row& row = rows[taps.index[k]];
    simd::each(strip_width, [&, weight = taps.weight[k]](std::int64_t x) { result[x] += weight * row[x]; });
  }
  return result;
}

void copy_strided(const float* from, std::int64_t from_step, std::int64_t count, float* to, std::int64_t to_step) {
  if (from_step == 1 && to_step == 1) return simd::each(count, [=](std::int64_t i) { to[i] = from[i]; });
  for (std::int64_t i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
}

Image resample_axis(Image image, int axis, std::int64_t new_size, Interpolation method) {
  const std::int64_t size = image.shape[axis];
  if (size == new_size) return image;
  Int3 shape = image.shape;
  shape[axis] = new_size;
  Image result(shape, image.channels);
  const auto all_taps = taps_along(size, new_size, method);
  // Lines along x follow each other. Those along y lie side by side in a slice, and those along z in a channel.
  const std::int64_t step = stride_of(shape, axis);
  const std::int64_t lines = std::ssize(image.voxels) / size;
  const std::int64_t group = axis == 0 ? lines : step;
  const std::int64_t old_gap = axis == 0 ? size : 1;
  const std::int64_t new_gap = axis == 0 ? new_size : 1;
  std::vector<Row> rows(static_cast<std::size_t>(size));
  for (std::int64_t first = 0; first < lines; first += group) {
    for (std::int64_t line = 0; line < group; line += strip_width) {
      const std::int64_t count = std::min(strip_width, group - line);
      const float* in = &image.voxels[(first * size) + (line * old_gap)];
      float* out = &result.voxels[(first * new_size) + (line * new_gap)];
      simd::run([&] {
        for (std::int64_t i = 0; i < size; ++i) copy_strided(in + (i * step), old_gap, count, rows[i].data(), 1);
        if (method == Interpolation::cubic) to_spline_coefficients(rows);
        for (std::int64_t i = 0; i < new_size; ++i) {
          copy_strided(blend(rows, all_taps[i]).data(), 1, count, out + (i * step), new_gap);
        }
      });
    }
  }
  return result;
}

// The old rows of a mask around one new row.
class RowVote {
 public:
  explicit RowVote(const Mask& mask) : mask_(mask), differs_(static_cast<std::size_t>(mask.shape[0])) {}

  void move_to(const Taps& y, const Taps& z) {
    rows_.clear();
    std::ranges::fill(differs_, 0);
    for (int k = 0; k < z.count; ++k) {
      for (int j = 0; j < y.count; ++j) {
        const std::uint8_t* row = &mask_.voxels[offset_of(mask_.shape, 0, y.index[j], z.index[k])];
        rows_.emplace_back(row, y.weight[j], z.weight[k]);
        simd::each(differs_.size(), [row, first = rows_[0].labels, differs = differs_.data()](std::size_t x) {
          differs[x] |= row[x] ^ first[x];
        });
      }
    }
  }

  std::uint8_t winner_at(const Taps& x) {
    const std::int64_t left = x.index[0];
    const std::int64_t right = x.index[x.count - 1];
    std::uint8_t winner = rows_[0].labels[left];
    if (differs_[left] == 0 && differs_[right] == 0 && rows_[0].labels[right] == winner) return winner;
    for (const auto& [labels, y_weight, z_weight] : rows_) {
      for (int i = 0; i < x.count; ++i) {
        const std::uint8_t label = labels[x.index[i]];
        votes_[label] += x.weight[i] * y_weight * z_weight;
        if (votes_[label] > votes_[winner]) winner = label;
      }
    }
    for (const OldRow& row : rows_) votes_[row.labels[left]] = votes_[row.labels[right]] = 0;
    return winner;
  }

 private:
  struct OldRow {
    const std::uint8_t* labels;
    float y_weight;
    float z_weight;
  };

  const Mask& mask_;
  std::vector<OldRow> rows_;
  std::vector<std::uint8_t> differs_;  // not 0 where the rows disagree, which is seldom
  std::array<float, ignored_class + 1> votes_{};
};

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
  std::vector<Extremes> ranges;
  for (std::int64_t c = 0; c < image.channels; ++c) ranges.push_back(extremes_of(image.channel(c)));

  std::array axes{2, 1, 0};  // those that shrink go first, which saves time and memory
  std::ranges::stable_sort(axes, {},
                           [&](int a) { return static_cast<double>(shape[a]) / static_cast<double>(image.shape[a]); });
  for (const int axis : axes) image = resample_axis(std::move(image), axis, shape[axis], methods[axis]);

  for (std::int64_t c = 0; c < image.channels; ++c) {
    simd::change(image.channel(c), [ends = ranges[c]](float value) { return simd::clamp(value, ends.low, ends.high); });
  }
  return image;
}

Mask resample(Mask mask, const Int3& shape, const Interpolations& methods) {
  if (mask.shape == shape) return mask;
  std::array<std::vector<Taps>, 3> taps;
  for (int axis = 0; axis < 3; ++axis) {
    taps[axis] = taps_along(mask.shape[axis], shape[axis], std::min(methods[axis], Interpolation::linear));
  }
  Mask result(shape, 1);
  std::uint8_t* out = result.voxels.data();
  RowVote vote(mask);
  for (const Taps& z : taps[2]) {
    for (const Taps& y : taps[1]) {
      vote.move_to(y, z);
      for (const Taps& x : taps[0]) *out++ = vote.winner_at(x);
    }
  }
  return result;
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
