#include "task/segmentation/postprocessing_choice.h"

#include <algorithm>

#include "image/mask_metrics.h"

namespace trainer {
namespace {

// How a class fares over all cases.
struct Outcome {
  double dice = 0;
  int found = 0;
};

// A class's metrics in one case at a level. Null if it is then in neither mask.
const Json* metrics_at(const Json& result, const std::string& key, std::size_t level) {
  const Json* metrics = result.at("classes").contains(key) ? &result.at("classes").at(key) : nullptr;
  if (level == 0 || !result.contains("alternatives") || !result.at("alternatives").contains(key)) return metrics;
  for (const auto& [first_level, changed] : result.at("alternatives").at(key).items()) {
    if (std::stoul(first_level) <= level) metrics = changed.is_null() ? nullptr : &changed;
  }
  return metrics;
}

Outcome outcome_at(const std::vector<const Json*>& results, const std::string& key, std::size_t level) {
  Outcome outcome;
  int cases = 0;
  for (const Json* result : results) {
    const Json* own = metrics_at(*result, key, level);
    if (own == nullptr) continue;
    outcome.dice += own->at("dice").get<double>();
    outcome.found += own->contains("lesions") ? own->at("lesions").at("found").get<int>() : 0;
    ++cases;
  }
  outcome.dice /= std::max(cases, 1);
  return outcome;
}

// `outcomes` are those without a step, and then with each of `steps`.
std::size_t best_level(const std::vector<Outcome>& outcomes, const std::vector<Cleanup>& steps) {
  constexpr int fewest_lesions = 10;
  std::size_t best = 0;
  for (std::size_t level = 1; level <= steps.size(); ++level) {
    const bool asks_probability = steps[level - 1].least_probability > 0;
    if (asks_probability && (level == steps.size() || outcomes[0].found < fewest_lesions)) break;
    if (level > 1 && outcomes[asks_probability ? level + 1 : level].found < outcomes[0].found) break;
    if (outcomes[level].dice > outcomes[best].dice) best = level;
  }
  return best;
}

}  // namespace

PostprocessingChoice::PostprocessingChoice(const Plan& plan, Labeling labeling) : labeling_(std::move(labeling)) {
  constexpr double margin = 2;  // since a true component may be predicted too small
  const auto may_be_absent = plan.parts.value("sometimes_absent", std::vector<int>());
  for (int target = 0; const double volume : plan.parts.value("least_volumes", std::vector<double>())) {
    std::vector<Cleanup>& steps = steps_.emplace_back(1, Cleanup{.target = target, .least_volume = volume / margin});
    if (std::ranges::count(may_be_absent, target++) > 0 && labeling_.activation != Activation::regions) {
      for (const double probability : {0.0, 0.6, 0.7, 0.8, 0.9, 0.95, 0.97})
        steps.emplace_back(Cleanup(steps[0])).least_probability = probability;
    }
    most_steps_ = std::max(most_steps_, steps.size());
  }
}

std::vector<Cleanup> PostprocessingChoice::all_steps() const {
  std::vector<Cleanup> all;
  for (const std::vector<Cleanup>& steps : steps_) std::ranges::copy(steps, std::back_inserter(all));
  return all;
}

std::vector<Cleanup> PostprocessingChoice::steps_at(const Levels& levels) const {
  std::vector<Cleanup> chosen;
  for (std::size_t target = 0; target < steps_.size(); ++target) {
    if (levels[target] > 0) chosen.push_back(steps_[target][std::min(levels[target], steps_[target].size()) - 1]);
  }
  return chosen;
}

Json PostprocessingChoice::try_steps(const Draft& draft, const Grid& grid,
                                     const std::function<Json(const Mask&, std::vector<bool>)>& measure) const {
  Json alternatives = Json::object();
  std::vector<std::int64_t> before(labeling_.targets.size());
  for (std::size_t level = 1; level <= most_steps_; ++level) {
    Draft tried = draft;
    const std::vector<std::int64_t> removed =
        postprocess(tried, grid, labeling_, steps_at(Levels(steps_.size(), level)));
    if (removed == before) continue;
    std::vector<bool> changed;
    for (std::size_t target = 0; target < removed.size(); ++target)
      changed.push_back(removed[target] != before[target] || labeling_.activation == Activation::regions);
    const Json metrics = measure(tried.mask, changed);
    for (std::size_t target = 0; target < removed.size(); ++target) {
      const std::string key = metrics_key(labeling_, target);
      if (changed[target]) alternatives[key][std::to_string(level)] = metrics.value(key, Json());
    }
    before = removed;
  }
  return alternatives;
}

void PostprocessingChoice::apply(Json& result, const Levels& levels) const {
  for (std::size_t target = 0; target < levels.size() && result.contains("alternatives"); ++target) {
    const std::string key = metrics_key(labeling_, target);
    if (const Json* metrics = metrics_at(result, key, levels[target])) {
      result["classes"][key] = Json(*metrics);
    } else {
      result["classes"].erase(key);
    }
  }
  result.erase("alternatives");
}

// Regions overlap, so removing part of one changes the others. They are postprocessed all or none.
PostprocessingChoice::Levels PostprocessingChoice::choose(const std::vector<CaseMetrics>& folds,
                                                          const CaseMetrics* left_out) const {
  std::vector<const Json*> results;
  for (const CaseMetrics& fold : folds) {
    for (const auto& [name, result] : fold) {
      if (&fold != left_out) results.push_back(&result);
    }
  }
  Levels levels;
  double gain = 0;
  for (std::size_t target = 0; target < steps_.size(); ++target) {
    std::vector<Outcome> outcomes;
    for (std::size_t level = 0; level <= steps_[target].size(); ++level)
      outcomes.push_back(outcome_at(results, metrics_key(labeling_, target), level));
    levels.push_back(best_level(outcomes, steps_[target]));
    gain += outcomes[1].dice - outcomes[0].dice;
  }
  if (labeling_.activation == Activation::regions) std::ranges::fill(levels, gain > 0 ? 1 : 0);
  return levels;
}

Json PostprocessingChoice::summarize(const std::vector<CaseMetrics>& folds) const {
  const Levels overall = choose(folds, nullptr);
  const std::vector<Cleanup> chosen = steps_at(overall);
  CaseMetrics all;
  for (const CaseMetrics& fold : folds) all.insert(fold.begin(), fold.end());
  Json summary = Json::object();
  if (!chosen.empty()) {
    summary = {{"postprocessing", postprocessing_steps(labeling_, chosen)},
               {"postprocessing_chosen", folds.size() > 1 ? "out of fold" : "on these cases"},
               {"mean_dice_without_postprocessing", summarize_masks(all, labeling_).at("mean_dice")}};
  }
  for (const CaseMetrics& fold : folds) {
    const Levels levels = folds.size() > 1 && !chosen.empty() ? choose(folds, &fold) : overall;
    for (const auto& [name, result] : fold) apply(all.at(name), levels);
  }
  summary.update(summarize_masks(all, labeling_));
  return summary;
}

}  // namespace trainer
