#include "task/segmentation/postprocessing.h"

#include <algorithm>

#include "image/class_set.h"
#include "image/components.h"
#include "image/geometry.h"

namespace trainer {
namespace {

constexpr const char* largest_component_step = "largest_component";
constexpr const char* small_components_step = "remove_small_components";
constexpr const char* unlikely_components_step = "remove_unlikely_components";

// Applies a step to the components that have this label. Returns how many voxels went.
std::int64_t remove_components(Draft& draft, const Components& components, int label, const Cleanup& step,
                               double voxel_volume) {
  const auto& all = components.all;
  const auto largest =
      std::ranges::max_element(all, {}, [&](const Component& each) { return each.label == label ? each.voxels : 0; });
  std::int64_t removed = 0;
  for (const VoxelRun& run : components.runs) {
    if (run.label != label || (!step.least_probability && run.component == largest - all.begin())) continue;
    const bool is_unlikely =
        step.least_probability > 0 && draft.probabilities.at(run.component) < *step.least_probability;
    if (!is_unlikely && static_cast<double>(all[run.component].voxels) >= step.least_volume / voxel_volume) continue;
    std::fill(draft.mask.voxels.begin() + run.begin, draft.mask.voxels.begin() + run.end, 0);
    removed += run.end - run.begin;
  }
  return removed;
}

}  // namespace

bool needs_probabilities(const std::vector<Cleanup>& steps) {
  return std::ranges::any_of(steps, [](const Cleanup& step) { return step.least_probability > 0; });
}

std::vector<Cleanup> keep_largest_of(const std::vector<std::string>& names, const Labeling& labeling,
                                     std::string_view key, ExitCode code) {
  std::vector<Cleanup> steps;
  for (const int target : find_targets(labeling, names, key, code)) steps.push_back({.target = target});
  return steps;
}

std::vector<std::int64_t> postprocess(Draft& draft, const Grid& grid, const Labeling& labeling,
                                      const std::vector<Cleanup>& steps) {
  const Mask& mask = draft.mask;
  std::vector<std::int64_t> removed(labeling.targets.size());
  std::optional<Components> by_class;
  for (const Cleanup& step : steps) {
    const Target& target = labeling.targets[step.target];
    if (labeling.activation != Activation::regions) {
      if (!by_class) by_class.emplace(mask);
      removed[step.target] += remove_components(draft, *by_class, target.painted, step, voxel_volume(grid.affine));
      continue;
    }
    const auto is_inside = [&, classes = ClassSet(target.classes)](auto i) { return classes(mask.voxels[i]) ? 1 : 0; };
    const Components of_region(find_runs(mask.shape, Box::whole(mask.shape), is_inside), mask.shape);
    removed[step.target] += remove_components(draft, of_region, 1, step, voxel_volume(grid.affine));
  }
  return removed;
}

std::vector<Json> postprocessing_steps(const Labeling& labeling, const std::vector<Cleanup>& steps) {
  std::vector<Json> stored;
  for (const auto& [target, least_volume, least_probability] : steps) {
    const bool by_size = std::isfinite(least_volume);
    const char* name = least_probability ? unlikely_components_step
                       : by_size         ? small_components_step
                                         : largest_component_step;
    Json& step = stored.emplace_back(Json{{"step", name}, {"class", labeling.targets[target].name}});
    if (by_size) step["least_volume"] = least_volume;
    if (least_probability) step["least_probability"] = *least_probability;
  }
  return stored;
}

std::vector<Cleanup> cleanups_of(const Plan& plan, const Labeling& labeling) {
  const std::vector<std::string> known{largest_component_step, small_components_step, unlikely_components_step};
  std::vector<Cleanup> steps;
  for (const Json& step : plan.postprocessing) {
    if (std::ranges::count(known, step.at("step").get<std::string>()) == 0)
      throw UnknownName(plan.source, step.at("step"), known);
    const auto target = std::ranges::find(labeling.targets, step.at("class").get<std::string>(), &Target::name);
    if (target == labeling.targets.end())
      throw BadFile(plan.source, "is damaged: it postprocesses a class that it does not have.");
    steps.push_back({.target = static_cast<int>(target - labeling.targets.begin()),
                     .least_volume = step.value("least_volume", Cleanup().least_volume)});
    if (step.contains("least_probability")) steps.back().least_probability = step.at("least_probability").get<double>();
  }
  return steps;
}

}  // namespace trainer
