#include "task/segmentation/postprocessing.h"

#include <algorithm>
#include <numeric>

#include "image/components.h"

namespace trainer {
namespace {

constexpr const char* largest_component_step = "largest_component";

std::string key_of(const Labeling& labeling, int target) {
  return std::to_string(labeling.values[labeling.targets[target].painted]);
}

bool is_better(const Json& after, const Json& before) {
  return after.is_number() && before.is_number() && after > before;
}

}  // namespace

std::vector<int> all_targets(const Labeling& labeling) {
  std::vector<int> targets(labeling.targets.size());
  std::iota(targets.begin(), targets.end(), 0);
  return targets;
}

void postprocess(Mask& mask, const Labeling& labeling, const std::vector<int>& targets) {
  std::vector<int> classes;
  for (const int target : targets) {
    if (labeling.activation == Activation::regions) {
      keep_largest_component(mask, ClassSet(labeling.targets[target].classes));
    } else {
      classes.push_back(labeling.targets[target].painted);
    }
  }
  if (!classes.empty()) keep_largest_component_of_each(mask, ClassSet(classes));
}

std::vector<int> choose_postprocessing(CaseMetrics& results, const Labeling& labeling) {
  CaseMetrics postprocessed;
  for (auto& [name, result] : results) {
    postprocessed[name] = {{"classes", result.value("postprocessed", result.at("classes"))}};
    result.erase("postprocessed");
  }
  const Json before = summarize_masks(results, labeling);
  const Json after = summarize_masks(postprocessed, labeling);

  std::vector<int> chosen = all_targets(labeling);
  std::erase_if(chosen, [&](int target) {
    const Json::json_pointer dice(
        labeling.activation == Activation::regions ? "/mean_dice" : "/classes/" + key_of(labeling, target) + "/dice");
    return !is_better(after.at(dice), before.at(dice));
  });
  for (auto& [name, result] : results) {
    const Json& changed = postprocessed.at(name).at("classes");
    for (const int target : chosen) {
      const std::string key = key_of(labeling, target);
      if (changed.contains(key)) {
        result["classes"][key] = changed[key];
      } else {
        result["classes"].erase(key);
      }
    }
  }
  return chosen;
}

Json summarize_with_postprocessing(CaseMetrics results, const Labeling& labeling) {
  Json summary = Json::object();
  const Json unprocessed = summarize_masks(results, labeling).at("mean_dice");
  if (const std::vector<int> chosen = choose_postprocessing(results, labeling); !chosen.empty()) {
    summary = {{"postprocessing", postprocessing_steps(labeling, chosen)},
               {"mean_dice_without_postprocessing", unprocessed}};
  }
  summary.update(summarize_masks(results, labeling));
  return summary;
}

std::vector<Json> postprocessing_steps(const Labeling& labeling, const std::vector<int>& targets) {
  std::vector<Json> steps;
  steps.reserve(targets.size());
  for (const int target : targets) {
    steps.push_back({{"step", largest_component_step}, {"class", labeling.targets[target].name}});
  }
  return steps;
}

std::vector<int> postprocessed_targets(const Plan& plan, const Labeling& labeling) {
  std::vector<int> targets;
  for (const Json& step : plan.postprocessing) {
    if (step.at("step") != largest_component_step)
      throw UnknownName(plan.source, step.at("step"), {largest_component_step});
    const auto target = std::ranges::find(labeling.targets, step.at("class").get<std::string>(), &Target::name);
    if (target == labeling.targets.end())
      throw BadFile(plan.source, "is damaged: it postprocesses a class that it does not have.");
    targets.push_back(static_cast<int>(target - labeling.targets.begin()));
  }
  return targets;
}

}  // namespace trainer
