#include "image/mask_metrics.h"

#include <algorithm>

#include "base/box.h"
#include "base/statistics.h"
#include "image/class_set.h"
#include "image/geometry.h"
#include "image/lesions.h"
#include "image/skeleton.h"
#include "image/surface.h"

namespace trainer {
namespace {

// A number of voxels, and the box round them.
struct Extent {
  void add(const Extent& other) {
    count += other.count;
    box = box.joined(other.box);
  }

  std::int64_t count = 0;
  Box box;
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
      const Box run{.begin = {start, y, z}, .end = {end, y + 1, z + 1}};
      confusion[pair_at(start)].add({.count = end - start, .box = run});
    }
  }
  return confusion;
}

Mask cut_out(const VolumeView<std::uint8_t>& mask, const VolumeView<std::uint8_t>& truth, const ClassSet& classes,
             const Box& box) {
  Mask part(box.shape(), 1);
  auto out = part.voxels.begin();
  for (auto z = box.begin[2]; z < box.end[2]; ++z) {
    for (auto y = box.begin[1]; y < box.end[1]; ++y) {
      const std::int64_t row = offset_of(mask.shape, 0, y, z);
      for (auto i = row + box.begin[0]; i < row + box.end[0]; ++i) {
        *out++ = classes(mask.voxels[i]) && truth.voxels[i] != ignored_class ? 1 : 0;
      }
    }
  }
  return part;
}

Json compare_surfaces(const Mask& a, const Mask& b, const Grid& grid, const ShapeOptions& options) {
  const double limit = options.tolerance * (1 + 1e-6);  // spacings come from floats
  double near = 0;
  double all = 0;
  double hd95 = 0;
  for (const auto& [from, to] : {std::pair(&a, &b), std::pair(&b, &a)}) {
    const std::vector<float> distances = surface_distances(*from, *to, spacing_of(grid), grid.shape, options.tick);
    near += static_cast<double>(std::ranges::count_if(distances, [&](float distance) { return distance <= limit; }));
    all += static_cast<double>(distances.size());
    hd95 = std::max(hd95, percentile(distances, 0.95));
  }
  return {{"surface_dice", near / all}, {"hd95", hd95}};
}

double diagonal_of(const Grid& grid) {
  const Int3& shape = grid.shape;
  const Real3 spacing = spacing_of(grid);
  const auto length = [&](int axis) { return shape[axis] > 1 ? static_cast<double>(shape[axis]) * spacing[axis] : 0; };
  return std::hypot(length(0), length(1), length(2));
}

// A centreline depends on the order of the axes, so the masks are first turned to RAS, and a single slice is laid flat.
Json compare_centrelines(std::array<Mask, 2> truth_and_prediction, const Grid& grid, const ShapeOptions& options) {
  Orientation turn = to_ras(grid);
  for (int axis = 0; axis < 2; ++axis) {
    if (grid.shape[turn.source[axis]] > 1) continue;
    std::swap(turn.source[axis], turn.source[axis + 1]);
    std::swap(turn.flipped[axis], turn.flipped[axis + 1]);
  }
  const bool is_2d = grid.shape[turn.source[2]] == 1;
  for (Mask& mask : truth_and_prediction) mask = reorient(std::move(mask), turn);
  Json result;
  std::array<double, 2> fractions{};  // of each one's centreline that lies in the other
  for (std::size_t side = 0; side < 2; ++side) {
    const std::vector<std::uint8_t>& own = truth_and_prediction.at(side).voxels;
    const std::vector<std::uint8_t>& other = truth_and_prediction.at(1 - side).voxels;
    std::vector<std::int64_t> line = skeleton_of(truth_and_prediction.at(side), is_2d, options.tick);
    const auto length = static_cast<double>(line.size());
    const double width = std::pow(static_cast<double>(std::ranges::count(own, 1)) / length, is_2d ? 1 : 0.5);
    if (side == 0 && length >= 20 * width) result["thin"] = true;
    for (std::int64_t i = 0; length == 0 && i < std::ssize(own); ++i) {  // thinning can erase a small box whole
      if (own[i] != 0) line.push_back(i);
    }
    fractions.at(side) = static_cast<double>(std::ranges::count_if(line, [&](auto i) { return other[i] != 0; })) /
                         static_cast<double>(line.size());
  }
  const auto [sensitivity, precision] = fractions;
  result["cl_dice"] = sensitivity + precision > 0 ? 2 * sensitivity * precision / (sensitivity + precision) : 0;
  return result;
}

Json describe_lesions(const LesionMatch& match, double voxel_volume) {
  Json lesions{{"found", match.found}, {"missed", match.missed.size()}, {"false", match.false_positives.size()}};
  if (const std::size_t count = match.found + match.missed.size() + match.false_positives.size(); count > 0)
    lesions["dice"] = match.dice_sum / static_cast<double>(count);
  const auto add_largest = [&](const char* key, const std::vector<Component>& all) {
    if (all.empty()) return;
    lesions[key] = static_cast<double>(std::ranges::max(all, {}, &Component::voxels).voxels) * voxel_volume;
  };
  add_largest("largest_missed", match.missed);
  add_largest("largest_false", match.false_positives);
  return lesions;
}

}  // namespace

Json compute_mask_metrics(const VolumeView<std::uint8_t>& truth, const Mask& prediction, const Grid& grid,
                          const Labeling& labeling, const std::vector<bool>& annotated,
                          const std::optional<ShapeOptions>& shapes) {
  const Confusion confusion = tally(truth, prediction);
  const MaskRuns runs(truth, prediction);
  Json results = Json::object();
  for (std::size_t index = 0; index < labeling.targets.size(); ++index) {
    const ClassSet classes(labeling.targets[index].classes);
    Extent in_truth;
    Extent in_prediction;
    Extent in_either;
    for (const auto& [pair, extent] : confusion) {
      if (classes(pair.first)) in_truth.add(extent);
      if (classes(pair.second)) in_prediction.add(extent);
      if (classes(pair.first) || classes(pair.second)) in_either.add(extent);
    }
    if (!annotated[index] || in_either.count == 0) continue;
    Json& result = results[metrics_key(labeling, index)];
    const std::int64_t total = in_truth.count + in_prediction.count;
    result["dice"] = 2 * static_cast<double>(total - in_either.count) / static_cast<double>(total);
    if (in_prediction.count == 0) result["missed"] = true;
    if (in_truth.count == 0) result["spurious"] = true;
    const double volume = voxel_volume(grid.affine);
    result["lesions"] = describe_lesions(match_lesions(runs, classes, volume), volume);
    if (!shapes) continue;
    if (in_truth.count == 0 || in_prediction.count == 0) {
      result.update({{"surface_dice", 0.0}, {"hd95", diagonal_of(grid)}, {"cl_dice", 0.0}});
      continue;
    }
    std::array both{cut_out(truth, truth, classes, in_either.box), cut_out(prediction, truth, classes, in_either.box)};
    result.update(compare_surfaces(both[0], both[1], grid, *shapes));
    result.update(compare_centrelines(std::move(both), grid, *shapes));
  }
  return results;
}

std::string metrics_key(const Labeling& labeling, std::size_t target) {
  return std::to_string(labeling.values[labeling.targets[target].painted]);
}

std::vector<std::string> keys_not_annotated(const Labeling& labeling, const std::vector<bool>& annotated) {
  std::vector<std::string> keys;
  for (std::size_t target = 0; target < labeling.targets.size(); ++target) {
    if (!annotated[target]) keys.push_back(metrics_key(labeling, target));
  }
  return keys;
}

std::vector<Int3> count_confusions(const VolumeView<std::uint8_t>& truth, const Mask& prediction) {
  std::vector<Int3> counts;
  for (const auto& [pair, extent] : tally(truth, prediction)) {
    if (pair.first != 0) counts.push_back({pair.first, pair.second, extent.count});
  }
  return counts;
}

}  // namespace trainer
