#include "image/lesions.h"

#include <algorithm>
#include <set>

namespace trainer {
namespace {

// With the label 1, and as a part of the last one if it meets that within a row.
void add_run(std::vector<VoxelRun>& runs, const VoxelRun& run, const Int3& shape) {
  if (runs.empty() || run.begin > runs.back().end || (run.begin == runs.back().end && run.begin % shape[0] == 0))
    runs.push_back({.begin = run.begin, .end = run.end, .label = 1});
  runs.back().end = std::max(runs.back().end, run.end);
}

// By the 18 neighbours that share a face or an edge.
std::vector<VoxelRun> dilated(const std::vector<VoxelRun>& runs, const Int3& shape) {
  std::vector<VoxelRun> pieces;
  for (const VoxelRun& run : runs) {
    const auto [x, y, z] = place_of(shape, run.begin);
    for (auto near_z = std::max<std::int64_t>(z - 1, 0); near_z < std::min(z + 2, shape[2]); ++near_z) {
      for (auto near_y = std::max<std::int64_t>(y - 1, 0); near_y < std::min(y + 2, shape[1]); ++near_y) {
        const std::int64_t reach = near_y == y || near_z == z ? 1 : 0;
        pieces.push_back({.begin = offset_of(shape, std::max<std::int64_t>(x - reach, 0), near_y, near_z),
                          .end = offset_of(shape, std::min(x + run.end - run.begin + reach, shape[0]), near_y, near_z),
                          .label = 1});
      }
    }
  }
  std::ranges::sort(pieces, {}, &VoxelRun::begin);
  std::vector<VoxelRun> merged;
  for (const VoxelRun& piece : pieces) add_run(merged, piece, shape);
  return merged;
}

struct Lesion {
  Component whole;
  std::int64_t overlap = 0;
  std::set<int> predicted;  // components
};

}  // namespace

MaskRuns::MaskRuns(const VolumeView<std::uint8_t>& true_mask, const Mask& predicted_mask) : shape(true_mask.shape) {
  const auto runs_of = [&](std::span<const std::uint8_t> mask) {
    return find_runs(shape, Box::whole(shape),
                     [&](auto i) { return true_mask.voxels[i] == ignored_class ? 0 : mask[i]; });
  };
  truth = runs_of(true_mask.voxels);
  prediction = runs_of(predicted_mask.voxels);
}

LesionMatch match_lesions(const MaskRuns& masks, const ClassSet& classes, double voxel_volume) {
  const Int3& shape = masks.shape;
  const auto components_of = [&](const std::vector<VoxelRun>& runs) {
    std::vector<VoxelRun> own;
    for (const VoxelRun& run : runs) {
      if (classes(static_cast<std::uint8_t>(run.label))) add_run(own, run, shape);
    }
    return Components(std::move(own), shape);
  };
  const Components parts = components_of(masks.truth);
  const Components predicted = components_of(masks.prediction);
  const Components grown(dilated(parts.runs, shape), shape);

  std::vector<Lesion> lesions(grown.all.size());
  std::vector<int> lesion_of_part(parts.all.size());
  for_each_overlap(parts.runs, grown.runs, [&](const VoxelRun& part, const VoxelRun& lesion, std::int64_t voxels) {
    Component& whole = lesions[lesion_of_part[part.component] = lesion.component].whole;
    whole.voxels += voxels;
    whole.box = whole.box.joined(parts.all[part.component].box);
  });
  for_each_overlap(parts.runs, predicted.runs, [&](const VoxelRun& part, const VoxelRun&, std::int64_t voxels) {
    lesions[lesion_of_part[part.component]].overlap += voxels;
  });
  std::vector<bool> is_matched(predicted.all.size());
  for_each_overlap(grown.runs, predicted.runs, [&](const VoxelRun& lesion, const VoxelRun& guess, std::int64_t) {
    lesions[lesion.component].predicted.insert(guess.component);
    is_matched[guess.component] = true;
  });

  LesionMatch match;
  for (const auto& [whole, overlap, guesses] : lesions) {
    if (whole.voxels <= 2 && static_cast<double>(whole.voxels) * voxel_volume <= 2) continue;
    std::int64_t total = whole.voxels;
    for (const int guess : guesses) total += predicted.all[guess].voxels;
    match.dice_sum += 2 * static_cast<double>(overlap) / static_cast<double>(total);
    match.found += guesses.empty() ? 0 : 1;
    if (guesses.empty()) match.missed.push_back(whole);
  }
  for (std::size_t i = 0; i < predicted.all.size(); ++i) {
    if (!is_matched[i]) match.false_positives.push_back(predicted.all[i]);
  }
  return match;
}

}  // namespace trainer
