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

Outcome outcome_of_class(const CaseMetrics& results, const std::string& key) {
  Outcome outcome;
  int cases = 0;
  for (const auto& [name, result] : results) {
    if (!result.at("classes").contains(key)) continue;
    const Json& own = result.at("classes").at(key);
    outcome.dice += own.at("dice").get<double>();
    outcome.found += own.value(Json::json_pointer("/lesions/found"), 0);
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

CaseMetrics PostprocessingChoice::results_at(CaseMetrics results, const Levels& levels) const {
  for (auto& [name, result] : results) {
    const Json alternatives = result.value("alternatives", Json::object());
    result.erase("alternatives");
    for (std::size_t target = 0; target < levels.size(); ++target) {
      const std::string key = metrics_key(labeling_, target);
      if (!alternatives.contains(key)) continue;
      for (const auto& [level, metrics] : alternatives.at(key).items()) {
        if (std::stoul(level) > levels[target]) break;
        result["classes"][key] = metrics;
        if (metrics.is_null()) result["classes"].erase(key);
      }
    }
  }
  return results;
}

// Regions overlap, so removing part of one changes the others. They are postprocessed all or none.
PostprocessingChoice::Levels PostprocessingChoice::choose(const CaseMetrics& results) const {
  std::vector<std::vector<Outcome>> outcomes(steps_.size());
  for (std::size_t level = 0; level <= most_steps_; ++level) {
    const CaseMetrics tried = results_at(results, Levels(steps_.size(), level));
    for (std::size_t target = 0; target < steps_.size(); ++target)
      outcomes[target].push_back(outcome_of_class(tried, metrics_key(labeling_, target)));
  }
  Levels levels;
  double gain = 0;
  for (std::size_t target = 0; target < steps_.size(); ++target) {
    levels.push_back(best_level(outcomes[target], steps_[target]));
    gain += outcomes[target][1].dice - outcomes[target][0].dice;
  }
  if (labeling_.activation == Activation::regions) std::ranges::fill(levels, gain > 0 ? 1 : 0);
  return levels;
}

Json PostprocessingChoice::summarize(std::vector<CaseMetrics> folds) const {
  CaseMetrics all;
  for (const CaseMetrics& fold : folds) all.insert(fold.begin(), fold.end());
  CaseMetrics scored;
  const std::vector<Cleanup> chosen = steps_at(choose(all));
  for (CaseMetrics& fold : folds) {
    CaseMetrics others = all;
    if (folds.size() > 1) std::erase_if(others, [&](const auto& result) { return fold.contains(result.first); });
    scored.merge(results_at(std::move(fold), chosen.empty() ? Levels() : choose(others)));
  }
  Json summary = Json::object();
  if (!chosen.empty()) {
    summary = {{"postprocessing", postprocessing_steps(labeling_, chosen)},
               {"postprocessing_chosen", folds.size() > 1 ? "out of fold" : "on these cases"},
               {"mean_dice_without_postprocessing", summarize_masks(all, labeling_).at("mean_dice")}};
  }
  summary.update(summarize_masks(scored, labeling_));
  return summary;
}

}  // namespace trainer
