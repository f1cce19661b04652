#include "predict/ensemble.h"

#include <algorithm>

#include "image/geometry.h"

namespace trainer {
namespace {

std::vector<Orientation> mirror_images(const std::vector<int>& axes) {
  std::vector<Orientation> all(1);
  for (const int axis : axes) {
    for (Orientation mirrored : std::vector(all)) {
      mirrored.flipped[axis] = true;
      all.push_back(mirrored);
    }
  }
  return all;
}

void add_scaled(std::vector<float>& total, const std::vector<float>& values, float factor) {
  total.resize(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) total[i] += factor * values[i];
}

}  // namespace

PatchModel as_ensemble(std::vector<PatchModel> members, const std::vector<int>& mirror_axes,
                       std::function<void()> between) {
  return [members = std::move(members), views = mirror_images(mirror_axes),
          between = std::move(between)](const Image& patch) {
    const std::size_t passes = members.size() * views.size();
    const float share = 1 / static_cast<float>(passes);
    PatchScores mean;
    for (const Orientation& view : views) {
      const Image input = reorient(patch, view);
      for (const PatchModel& member : members) {
        between();
        PatchScores scores = member(input);
        if (passes == 1) return scores;
        mean.voxels.shape = patch.shape;
        mean.voxels.channels = scores.voxels.channels;
        add_scaled(mean.voxels.voxels, reorient(std::move(scores.voxels), view).voxels, share);
        add_scaled(mean.classes, scores.classes, share);
      }
    }
    return mean;
  };
}

Plan common_plan(Plan first, const fs::path& first_file, const Plan& other, const fs::path& other_file) {
  const Json ours = first;
  const Json theirs = other;
  for (const char* part : {"task", "preprocessing", "labeling", "head", "patch"}) {
    if (ours[part] == theirs[part]) continue;
    throw Error(ExitCode::bad_data,
                "{} and {} cannot predict together: their plans differ in {}, {} against {}. Name folds of one config.",
                first_file, other_file, part, to_line(ours[part]), to_line(theirs[part]));
  }
  std::erase_if(first.mirror_axes, [&](int axis) { return std::ranges::count(other.mirror_axes, axis) == 0; });
  return first;
}

}  // namespace trainer
