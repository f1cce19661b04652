#pragma once

#include <functional>

#include "task/segmentation/metrics.h"
#include "task/segmentation/postprocessing.h"

namespace trainer {

// Chooses each target's postprocessing on validation cases, among steps of which each removes all that the one before
// does. The first removes only specks, which are far smaller than any component in the training masks. For a class that
// some cases lack, the next also removes a speck that is all there is, and the others ask for a rising probability.
//
// The mildest step with the highest mean Dice wins. A step after the first must lose no lesion that was found, and one
// that asks for a probability needs ten such lesions, of which even the next step loses none.
class PostprocessingChoice {
 public:
  // With a plan that does not know the sizes of the components, it has no steps.
  PostprocessingChoice(const Plan& plan, Labeling labeling);

  std::vector<Cleanup> all_steps() const;

  // A case's "alternatives": {"VALUE": {"LEVEL": its metrics, or null}} for each step that changes the mask further.
  // Levels count from 1. `measure` is as compute_mask_metrics, for the marked targets.
  Json try_steps(const Draft& draft, const Grid& grid,
                 const std::function<Json(const Mask&, std::vector<bool> targets)>& measure) const;

  // As summarize_masks, after the choice. If that is for any step, "postprocessing", "postprocessing_chosen" and
  // "mean_dice_without_postprocessing" say so. Of several folds, each is scored with the choice of the others.
  Json summarize(const std::vector<CaseMetrics>& folds) const;

 private:
  using Levels = std::vector<std::size_t>;  // of each target; 0 is no step

  std::vector<Cleanup> steps_at(const Levels& levels) const;
  Levels choose(const std::vector<CaseMetrics>& folds, const CaseMetrics* left_out) const;
  // Replaces a case's alternatives by the metrics of these levels.
  void apply(Json& result, const Levels& levels) const;

  Labeling labeling_;
  std::vector<std::vector<Cleanup>> steps_;  // of each target
  std::size_t most_steps_ = 0;
};

}  // namespace trainer
