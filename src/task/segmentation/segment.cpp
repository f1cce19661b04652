#include "task/segmentation/segment.h"

#include <algorithm>
#include <cmath>

#include "image/class_set.h"
#include "image/crop.h"
#include "image/geometry.h"
#include "image/resample.h"
#include "inference/sliding_window.h"
#include "task/segmentation/postprocessing.h"

namespace trainer {
namespace {

float sigmoid(float logit) { return 1 / (1 + std::exp(-logit)); }

// Joins the head's probabilities for the windows into one for the case. A case holds a class if any window does. A
// case's label is the windows' mean, each weighted by how much of the lesion it sees.
class CaseProbabilities {
 public:
  explicit CaseProbabilities(const SegmentationPlan& plan) : plan_(plan), values_(plan.head.names.size()) {}

  void add(const Logits& logits) {
    if (!std::ranges::all_of(logits.head, [](float logit) { return std::isfinite(logit); })) throw NotFinite();
    if (plan_.head.target == HeadType::single_label) return add_weighted(logits);
    for (std::size_t i = 0; i < values_.size(); ++i) {
      values_[i] = std::max(values_[i], 1 / (1 + std::exp(-static_cast<double>(logits.head[i]))));
    }
  }

  std::vector<double> result() const {
    std::vector<double> probabilities = values_;
    if (total_weight_ == 0) return probabilities;
    for (double& value : probabilities) value /= total_weight_;
    return probabilities;
  }

 private:
  void add_weighted(const Logits& logits) {
    std::vector<std::uint8_t> classes(static_cast<std::size_t>(product(logits.voxels.shape)));
    choose_classes(logits.voxels, plan_.labeling, classes);
    constexpr double without_lesion = 1e-6;  // decides only if no window sees one
    const double weight =
        without_lesion + static_cast<double>(std::ranges::count_if(classes, ClassSet(plan_.head.within)));
    const double highest = std::ranges::max(logits.head);
    double sum = 0;
    for (const float logit : logits.head) sum += std::exp(logit - highest);
    for (std::size_t i = 0; i < values_.size(); ++i) values_[i] += weight * std::exp(logits.head[i] - highest) / sum;
    total_weight_ += weight;
  }

  const SegmentationPlan& plan_;
  std::vector<double> values_;
  double total_weight_ = 0;
};

}  // namespace

void choose_classes(const Image& logits, const Labeling& labeling, std::span<std::uint8_t> classes) {
  std::ranges::fill(classes, 0);
  // The logit to beat. Under a sigmoid it is that of the background, whose probability is what the targets leave.
  std::vector<float> best(classes.size());
  if (labeling.activation == Activation::softmax) std::ranges::copy(logits.channel(0), best.begin());
  if (labeling.activation == Activation::sigmoid) {
    for (std::int64_t c = 0; c < logits.channels; ++c) {
      std::ranges::transform(best, logits.channel(c), best.begin(),
                             [](float sum, float s) { return sum + sigmoid(s); });
    }
    for (float& sum : best) sum = sum >= 1 ? -INFINITY : std::log((1 - sum) / sum);
  }
  const bool competes = labeling.activation != Activation::regions;
  for (auto c = logits.channels - std::ssize(labeling.targets); const Target& target : labeling.targets) {
    const auto logit = logits.channel(c++);
    const auto painted = static_cast<std::uint8_t>(target.painted);
    for (std::size_t i = 0; i < classes.size(); ++i) {
      if (logit[i] <= best[i]) continue;
      classes[i] = painted;
      if (competes) best[i] = logit[i];
    }
  }
}

Segmentation segment(const PreparedCase& prepared, const SegmentationPlan& plan, const Predictor& model,
                     const SegmentOptions& options) {
  CaseProbabilities probabilities(plan);
  const Predictor predict = skipping_blank_windows(model);
  SlidingWindow windows(prepared.image, plan.patch_in_scan(), options.overlap, [&](Image patch) {
    patch.shape = plan.patch;
    Logits logits = predict(patch);
    probabilities.add(logits);
    logits.voxels.shape = plan.patch_in_scan();
    return std::move(logits.voxels);
  });
  const Grid grid = reorient(prepared.source_grid, to_ras(prepared.source_grid));
  const Box box = prepared.crop.value_or(Box::whole(grid.shape));
  Mask mask(box.shape(), 1);
  const std::int64_t area = mask.shape[0] * mask.shape[1];
  resample_by_slices(
      prepared.image.shape, mask.shape,
      sparing_coarse_axis(Interpolation::linear, spacing_of(grid), plan.preprocessing.spacing_for(spacing_of(grid))),
      [&](std::int64_t z) -> const Image& { return windows.slice(z); },
      [&](std::int64_t z, const Image& logits) {
        options.tick();
        choose_classes(logits, plan.labeling, std::span(mask.voxels).subspan(z * area, area));
      });
  postprocess(mask, plan.labeling, options.largest_component);
  return {.mask = uncropped(std::move(mask), box, grid.shape), .probabilities = probabilities.result()};
}

Labels to_source_labels(Mask mask, const Grid& source_grid, const Labeling& labeling) {
  mask = reorient(std::move(mask), inverse(to_ras(source_grid)));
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
