#include "predict/segment.h"

#include <algorithm>
#include <cmath>

#include "image/components.h"
#include "image/geometry.h"
#include "image/resample.h"
#include "predict/sliding_window.h"

namespace trainer {
namespace {

float sigmoid(float score) { return 1 / (1 + std::exp(-score)); }

// Joins the head's answers for the windows into one for the case. A case holds a class if any window does. A case's
// label is the windows' mean, each weighted by how much of the lesion it sees.
class CaseProbabilities {
 public:
  explicit CaseProbabilities(const Plan& plan) : plan_(plan), values_(plan.head.names.size()) {}

  void add(const PatchScores& scores) {
    if (!std::ranges::all_of(scores.classes, [](float score) { return std::isfinite(score); })) throw NotFinite();
    if (plan_.head.target == HeadTarget::whole_case) return add_weighted(scores);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      values_[i] = std::max(values_[i], 1 / (1 + std::exp(-static_cast<double>(scores.classes[i]))));
    }
  }

  std::vector<double> result() const {
    std::vector<double> probabilities = values_;
    if (total_weight_ == 0) return probabilities;
    for (double& value : probabilities) value /= total_weight_;
    return probabilities;
  }

 private:
  void add_weighted(const PatchScores& scores) {
    std::vector<std::uint8_t> classes(static_cast<std::size_t>(product(scores.voxels.shape)));
    choose_classes(scores.voxels, plan_.labeling, classes);
    constexpr double without_lesion = 1e-6;  // decides only if no window sees one
    const double weight =
        without_lesion + static_cast<double>(std::ranges::count_if(classes, ClassSet(plan_.head.within)));
    const double highest = std::ranges::max(scores.classes);
    double sum = 0;
    for (const float score : scores.classes) sum += std::exp(score - highest);
    for (std::size_t i = 0; i < values_.size(); ++i) values_[i] += weight * std::exp(scores.classes[i] - highest) / sum;
    total_weight_ += weight;
  }

  const Plan& plan_;
  std::vector<double> values_;
  double total_weight_ = 0;
};

}  // namespace

void choose_classes(const Image& scores, const Labeling& labeling, std::span<std::uint8_t> classes) {
  std::ranges::fill(classes, 0);
  // The score to beat. Under a sigmoid it is that of the background, whose probability is what the targets leave.
  std::vector<float> best(classes.size());
  if (labeling.activation == Activation::softmax) std::ranges::copy(scores.channel(0), best.begin());
  if (labeling.activation == Activation::sigmoid) {
    for (std::int64_t c = 0; c < scores.channels; ++c) {
      std::ranges::transform(best, scores.channel(c), best.begin(),
                             [](float sum, float s) { return sum + sigmoid(s); });
    }
    for (float& sum : best) sum = sum >= 1 ? -INFINITY : std::log((1 - sum) / sum);
  }
  const bool competes = labeling.activation != Activation::regions;
  for (auto c = scores.channels - std::ssize(labeling.targets); const Target& target : labeling.targets) {
    const auto score = scores.channel(c++);
    const auto painted = static_cast<std::uint8_t>(target.painted);
    for (std::size_t i = 0; i < classes.size(); ++i) {
      if (score[i] <= best[i]) continue;
      classes[i] = painted;
      if (competes) best[i] = score[i];
    }
  }
}

Segmentation segment(const PreparedCase& prepared, const Plan& plan, const PatchModel& model,
                     const SegmentOptions& options) {
  CaseProbabilities probabilities(plan);
  SlidingWindow windows(prepared.image, plan.patch, options.overlap, [&](const Image& patch) {
    PatchScores scores = model(patch);
    probabilities.add(scores);
    return std::move(scores.voxels);
  });
  const Grid grid = reorient(prepared.source_grid, to_canonical(prepared.source_grid));
  const std::int64_t area = grid.shape[0] * grid.shape[1];
  Mask mask(grid.shape, 1);
  resample_by_slices(
      prepared.image.shape, grid.shape,
      sparing_coarse_axis(Interpolation::linear, spacing_of(grid), plan.preprocessing.spacing),
      [&](std::int64_t z) -> const Image& { return windows.slice(z); },
      [&](std::int64_t z, const Image& scores) {
        options.tick();
        choose_classes(scores, plan.labeling, std::span(mask.voxels).subspan(z * area, area));
      });
  for (const int target : options.largest_component) {
    options.tick();
    keep_largest_component(mask, ClassSet(plan.labeling.targets[target].classes));
  }
  return {.mask = std::move(mask), .probabilities = probabilities.result()};
}

Labels to_source_labels(Mask mask, const Grid& source_grid, const Labeling& labeling) {
  mask = reorient(std::move(mask), inverse(to_canonical(source_grid)));
  Labels labels(mask.shape, 1);
  std::ranges::transform(mask.voxels, labels.voxels.begin(),
                         [&](std::uint8_t index) { return static_cast<std::uint16_t>(labeling.values[index]); });
  return labels;
}

Json by_output(const Head& head, const std::vector<double>& values) {
  Json named = Json::object();
  for (std::size_t i = 0; i < values.size(); ++i) named[head.names[i]] = values[i];
  return named;
}

}  // namespace trainer
