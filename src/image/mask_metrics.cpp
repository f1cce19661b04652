#include "image/mask_metrics.h"

#include <algorithm>

#include "base/statistics.h"
#include "image/class_set.h"
#include "image/surface.h"

namespace trainer {
namespace {

// A number of voxels, and the box round them.
struct Extent {
  void add(const Extent& other) {
    count += other.count;
    for (int axis = 0; axis < 3; ++axis) {
      low[axis] = std::min(low[axis], other.low[axis]);
      high[axis] = std::max(high[axis], other.high[axis]);
    }
  }

  std::int64_t count = 0;
  Int3 low{INT64_MAX, INT64_MAX, INT64_MAX};
  Int3 high{};  // one past the last
};

// By (ground-truth class, predicted class).
using Confusion = std::map<std::pair<std::uint8_t, std::uint8_t>, Extent>;

Confusion tally(const VolumeView<std::uint8_t>& truth, const Mask& prediction) {
  const std::int64_t width = truth.shape[0];
  Confusion confusion;
  for (std::int64_t row = 0; row < std::ssize(truth.voxels); row += width) {
    const auto [first, y, z] = place_of(truth.shape, row);
    const auto pair_at = [&](std::int64_t x) { return std::pair(truth.voxels[row + x], prediction.voxels[row + x]); };
    for (std::int64_t start = first, end = first; start < width; start = end) {
      while (end < width && pair_at(end) == pair_at(start)) ++end;
      if (truth.voxels[row + start] == ignored_class) continue;
      confusion[pair_at(start)].add({.count = end - start, .low = {start, y, z}, .high = {end, y + 1, z + 1}});
    }
  }
  return confusion;
}

Mask cut_out(const VolumeView<std::uint8_t>& mask, const VolumeView<std::uint8_t>& truth, const ClassSet& classes,
             const Extent& box) {
  Mask part({box.high[0] - box.low[0], box.high[1] - box.low[1], box.high[2] - box.low[2]}, 1);
  auto out = part.voxels.begin();
  for (auto z = box.low[2]; z < box.high[2]; ++z) {
    for (auto y = box.low[1]; y < box.high[1]; ++y) {
      const std::int64_t row = offset_of(mask.shape, 0, y, z);
      for (auto i = row + box.low[0]; i < row + box.high[0]; ++i) {
        *out++ = classes(mask.voxels[i]) && truth.voxels[i] != ignored_class ? 1 : 0;
      }
    }
  }
  return part;
}

Json compare_surfaces(const Mask& a, const Mask& b, int dimensions, const SurfaceOptions& options) {
  const double limit = options.tolerance * (1 + 1e-6);  // spacings come from floats
  double near = 0;
  double all = 0;
  double hd95 = 0;
  for (const auto& [from, to] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    const std::vector<float> distances = surface_distances(*from, *to, options.spacing, dimensions, options.tick);
    near += static_cast<double>(std::ranges::count_if(distances, [&](float distance) { return distance <= limit; }));
    all += static_cast<double>(distances.size());
    hd95 = std::max(hd95, percentile(distances, 0.95));
  }
  return {{"surface_dice", near / all}, {"hd95", hd95}};
}

}  // namespace

Json compute_mask_metrics(const VolumeView<std::uint8_t>& truth, const Mask& prediction, const Labeling& labeling,
                          const std::vector<bool>& annotated, const std::optional<SurfaceOptions>& surface) {
  const Confusion confusion = tally(truth, prediction);
  Json results = Json::object();
  for (std::size_t index = 0; index < labeling.targets.size(); ++index) {
    const Target& target = labeling.targets[index];
    const ClassSet classes(target.classes);
    Extent in_truth;
    Extent in_prediction;
    Extent in_either;
    for (const auto& [pair, extent] : confusion) {
      if (classes(pair.first)) in_truth.add(extent);
      if (classes(pair.second)) in_prediction.add(extent);
      if (classes(pair.first) || classes(pair.second)) in_either.add(extent);
    }
    if (!annotated[index] || in_either.count == 0) continue;
    Json& result = results[std::to_string(labeling.values[target.painted])];
    const std::int64_t total = in_truth.count + in_prediction.count;
    result["dice"] = 2 * static_cast<double>(total - in_either.count) / static_cast<double>(total);
    if (!surface) continue;
    result.update(in_truth.count == 0 || in_prediction.count == 0
                      ? Json{{"surface_dice", 0.0}, {"hd95", nullptr}}
                      : compare_surfaces(cut_out(truth, truth, classes, in_either),
                                         cut_out(prediction, truth, classes, in_either), truth.shape[2] == 1 ? 2 : 3,
                                         *surface));
  }
  return results;
}

}  // namespace trainer
