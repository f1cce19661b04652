#include "task/segmentation/segment.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "device/device.h"
#include "device/tensors.h"
#include "image/components.h"
#include "image/crop.h"
#include "inference/resample_logits.h"
#include "inference/sliding_window.h"
#include "task/segmentation/disagreement.h"

namespace trainer {
namespace {

// Joins the head's probabilities for the windows into one for the case. A case holds a class if any window does. A
// case's label is the windows' mean, each weighted by how much of the lesion it sees.
class CaseProbabilities {
 public:
  explicit CaseProbabilities(const SegmentationPlan& plan)
      : plan_(plan), values_(at::zeros({std::ssize(plan.head.names)}, at::kDouble)) {}

  void add(const at::Tensor& voxels, const at::Tensor& head) {
    const at::Tensor logits = head.cpu().to(at::kDouble);
    if (!logits.isfinite().all().item<bool>()) throw NotFinite();
    if (plan_.head.target != HeadType::single_label) {
      values_ = values_.maximum(logits.sigmoid());
      return;
    }
    const at::Tensor classes = choose_classes(voxels, plan_.labeling);
    double weight = 1e-6;  // decides only if no window sees a lesion
    for (const int lesion : plan_.head.within) weight += (classes == lesion).sum().item<double>();
    values_ += weight * logits.softmax(0);
    total_weight_ += weight;
  }

  std::vector<double> result() const {
    const at::Tensor probabilities = total_weight_ == 0 ? values_ : values_ / total_weight_;
    return {probabilities.const_data_ptr<double>(), probabilities.const_data_ptr<double>() + probabilities.numel()};
  }

 private:
  const SegmentationPlan& plan_;
  at::Tensor values_;
  double total_weight_ = 0;
};

// Few operators know unsigned 16-bit numbers, so the narrowing to the same bits is left to a signed type.
void add_to_maps(const at::Tensor& logits, const Labeling& labeling, std::vector<ProbabilityMap>& maps,
                 std::int64_t z) {
  const at::Tensor probabilities = labeling.activation == Activation::softmax ? logits.softmax(0) : logits.sigmoid();
  const at::Tensor levels = (probabilities * certainty).round_().to(at::kInt).to(at::kShort).cpu();
  for (std::int64_t output = 0; ProbabilityMap& map : maps) {
    at::from_blob(&map.voxels[offset_of(map.shape, 0, 0, z)], levels[0].sizes(), at::kShort).copy_(levels[output++]);
  }
}

// The probability of each voxel's likeliest output, in 255 steps.
at::Tensor top_probability(const at::Tensor& logits, const Labeling& labeling) {
  const at::Tensor top =
      labeling.activation == Activation::softmax ? logits.softmax(0).amax(0) : logits.amax(0).sigmoid();
  return (top * UINT8_MAX).round_().to(at::kByte);
}

// Of each of the mask's Components, whose order a crop does not change.
std::vector<float> mean_probabilities(const Mask& mask, const Mask& top_probabilities) {
  const Components components(mask);
  std::vector<double> sums(components.all.size());
  for (const VoxelRun& run : components.runs) {
    const auto first = top_probabilities.voxels.begin();
    sums[run.component] = std::accumulate(first + run.begin, first + run.end, sums[run.component]);
  }
  std::vector<float> means;
  std::ranges::transform(sums, components.all, std::back_inserter(means), [](double sum, const Component& component) {
    return static_cast<float>(sum / static_cast<double>(UINT8_MAX * component.voxels));
  });
  return means;
}

// Where some class has more than a hundredth of the background's odds.
at::Tensor find_doubt(const at::Tensor& logits, Activation activation) {
  const double least = -std::log(100);
  if (activation != Activation::softmax) return logits.contiguous().amax(0) > least;
  const at::Tensor planes = logits.contiguous();
  return planes.slice(0, 1).amax(0) - planes[0] > least;
}

Segmentation segment_with(const PreparedCase& prepared, const SegmentationPlan& plan, const Predictor& model,
                          const SegmentOptions& options, WindowOptions windowing) {
  CaseProbabilities probabilities(plan);
  if (plan.head.target != HeadType::none) {
    windowing.on_window = std::bind_front(&CaseProbabilities::add, &probabilities);  // of all windows
  } else if (!options.uses_all_windows) {
    windowing.find_doubt = [&](const at::Tensor& logits) { return find_doubt(logits, plan.labeling.activation); };
  }
  Disagreement disagreement(plan.labeling);
  windowing.on_votes = std::bind_front(&Disagreement::add, &disagreement);
  SlidingWindow windows(prepared.image, model, std::move(windowing));

  const Grid grid = prepared.reoriented_grid();
  const Box box = prepared.crop.value_or(Box::whole(grid.shape));
  Mask mask(box.shape(), 1);
  Mask top_probabilities(box.shape(), options.with_mean_probabilities ? 1 : 0);
  std::vector<ProbabilityMap> maps(options.with_maps ? plan.labeling.outputs() : 0);
  for (ProbabilityMap& map : maps) map = ProbabilityMap(mask.shape, 1);
  const Real3 to = stated_spacing_of(grid);
  const Real3 from = plan.preprocessing.spacing_for(to);
  resample_logits(
      prepared.image.shape, mask.shape, sparing_coarse_axis(Interpolation::linear, from, to),
      [&](std::int64_t z) { return windows.slice(z); },
      [&](std::int64_t z, const at::Tensor& logits) {
        options.tick();
        const auto slice_of = [&](Mask& whole) {
          return at::from_blob(&whole.voxels[offset_of(whole.shape, 0, 0, z)], logits[0].sizes(), at::kByte);
        };
        slice_of(mask).copy_(choose_classes(logits, plan.labeling));
        if (options.with_mean_probabilities) slice_of(top_probabilities).copy_(top_probability(logits, plan.labeling));
        if (options.with_maps) add_to_maps(logits, plan.labeling, maps, z);
      });
  auto means = options.with_mean_probabilities ? mean_probabilities(mask, top_probabilities) : std::vector<float>();
  Draft draft{.mask = uncropped(std::move(mask), box, grid.shape), .probabilities = std::move(means)};
  return {.draft = std::move(draft),
          .maps = std::move(maps),
          .probabilities = probabilities.result(),
          .disagreement = disagreement.result()};
}

}  // namespace

at::Tensor choose_classes(const at::Tensor& logits, const Labeling& labeling) {
  if (labeling.activation == Activation::regions) {
    at::Tensor classes = at::zeros(logits[0].sizes(), logits.options().dtype(at::kByte));
    for (std::int64_t output = 0; const Target& target : labeling.targets)
      classes.masked_fill_(logits[output++] > 0, target.painted);
    for (const Target& overlap : labeling.overlaps) {  // class c has the output c - 1
      at::Tensor is_in_all = logits[overlap.classes[0] - 1] > 0;
      for (const int index : overlap.classes) is_in_all &= logits[index - 1] > 0;
      classes.masked_fill_(is_in_all, overlap.painted);
    }
    return classes;
  }
  // Here the outputs are in the order of the classes. Under sigmoids, the background has what the targets leave.
  if (labeling.activation == Activation::softmax) return std::get<1>(logits.max(0)).to(at::kByte);
  const at::Tensor background = (1 - logits.sigmoid().sum(0, /*keepdim=*/true)).clamp_min(0).logit();
  return std::get<1>(at::cat({background, logits}).max(0)).to(at::kByte);
}

Vote voter_for(const Labeling& labeling) {
  return [labeling](const at::Tensor& logits) { return choose_classes(logits, labeling); };
}

Segmentation segment(const PreparedCase& prepared, const SegmentationPlan& plan, const Predictor& model,
                     const SegmentOptions& options) {
  WindowOptions windowing{.patch = plan.patch_in_scan(),
                          .network_patch = plan.patch,
                          .padding = plan.padding(),
                          .overlap = options.overlap,
                          .batch_size = windows_in_batch(plan.patch, model.device),
                          .on_batch = options.on_progress};
  for (;;) {
    try {
      return segment_with(prepared, plan, model, options, windowing);
    } catch (const std::exception& error) {
      const bool can_shrink = !windowing.sums_on_host || windowing.batch_size > 1;
      if (dynamic_cast<const Error*>(&error) != nullptr || !is_out_of_memory(error) || !can_shrink) throw;
    }
    release_cached_memory();
    if (std::exchange(windowing.sums_on_host, true)) windowing.batch_size = 1;
    log::info(
        "this scan does not fit in the device's memory, so its logits are summed in host memory, {} windows at a time",
        windowing.batch_size);
  }
}

Labels to_source_labels(Mask mask, const PreparedCase& prepared, const Labeling& labeling) {
  mask = reorient(std::move(mask), inverse(prepared.reorientation()));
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
