#pragma once

#include <vector>

#include "cache/prepared_case.h"
#include "formats/scan.h"
#include "inference/ensemble.h"
#include "inference/predictor.h"
#include "task/segmentation/planning.h"
#include "task/segmentation/postprocessing.h"

namespace trainer {

struct SegmentOptions {
  double overlap = default_overlap;
  bool uses_all_windows = false;  // if not, they overlap only where there is foreground or doubt
  bool with_maps = false;
  bool with_mean_probabilities = false;
  std::function<void()> tick = [] {};  // called for each slice
  std::function<void(double fraction_done)> on_progress = [](double) {};
};

struct Segmentation {
  Draft draft;                              // on the source's reoriented grid
  std::vector<ProbabilityMap> maps;         // if they were asked for: of each output, on the cropped part of that grid
  std::vector<double> probabilities;        // of the head's outputs, for the whole case
  std::optional<double> disagreement = {};  // of an ensemble
};

// The class of each voxel, as bytes, from logits whose first dimension is the outputs.
at::Tensor choose_classes(const at::Tensor& logits, const Labeling& labeling);

Vote voter_for(const Labeling& labeling);

// If the device's memory runs out, it starts again with its sums in host memory. Throws NotFinite.
Segmentation segment(const PreparedCase& prepared, const SegmentationPlan& plan, const Predictor& model,
                     const SegmentOptions& options = {});

// A mask as a label file stores it: in the source's own axis order, with the dataset's label values.
Labels to_source_labels(Mask mask, const PreparedCase& prepared, const Labeling& labeling);

// {"NAME": value}, for the head's outputs.
Json by_output(const Head& head, const std::vector<double>& values);

}  // namespace trainer
