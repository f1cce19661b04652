#include "inference/ensemble.h"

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

Predictor as_ensemble(std::vector<Predictor> members, const std::vector<int>& mirror_axes,
                      std::function<void()> between) {
  return [members = std::move(members), views = mirror_images(mirror_axes),
          between = std::move(between)](const Image& patch) {
    const std::size_t passes = members.size() * views.size();
    const float weight = 1 / static_cast<float>(passes);
    Logits mean;
    for (const Orientation& view : views) {
      const Image input = reorient(patch, view);
      for (const Predictor& member : members) {
        between();
        Logits logits = member(input);
        if (passes == 1) return logits;
        mean.voxels.shape = patch.shape;
        mean.voxels.channels = logits.voxels.channels;
        add_scaled(mean.voxels.voxels, reorient(std::move(logits.voxels), view).voxels, weight);
        add_scaled(mean.head, logits.head, weight);
      }
    }
    return mean;
  };
}

Plan common_plan(Plan first, const Plan& other) {
  const Json ours = first;
  const Json theirs = other;
  for (const auto& [part, value] : ours.items()) {
    const bool may_differ = part == "network" || part == "stages" || part == "mirror_axes" || part == "postprocessing";
    if (may_differ || value == theirs.value(part, Json())) continue;
    throw Error(
        ExitCode::bad_data,
        "{} and {} cannot form an ensemble: their plans differ in {}, {} versus {}. Use folds of the same config.",
        first.source, other.source, part, to_line(value), to_line(theirs.value(part, Json())));
  }
  std::erase_if(first.mirror_axes, [&](int axis) { return std::ranges::count(other.mirror_axes, axis) == 0; });
  std::erase_if(first.postprocessing,
                [&](const Json& step) { return std::ranges::count(other.postprocessing, step) == 0; });
  return first;
}

}  // namespace trainer
