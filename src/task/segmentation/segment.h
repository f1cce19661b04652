#pragma once

#include <vector>

#include "cache/prepared_case.h"
#include "inference/predictor.h"
#include "task/segmentation/planning.h"

namespace trainer {

struct SegmentOptions {
  double overlap = default_overlap;
  std::vector<int> largest_component = {};  // the targets of which only the largest connected component is kept
  std::function<void()> tick = [] {};       // called for each slice
};

struct Segmentation {
  Mask mask;                          // on the source's grid, reoriented to RAS
  std::vector<double> probabilities;  // of the head's outputs, for the whole case
};

// The class of each voxel.
void choose_classes(const Image& logits, const Labeling& labeling, std::span<std::uint8_t> classes);

// Throws NotFinite.
Segmentation segment(const PreparedCase& prepared, const SegmentationPlan& plan, const Predictor& model,
                     const SegmentOptions& options = {});

// A mask as a label file stores it: in the source's own axis order, with the dataset's label values.
Labels to_source_labels(Mask mask, const Grid& source_grid, const Labeling& labeling);

// {"NAME": value}, for the head's outputs.
Json by_output(const Head& head, const std::vector<double>& values);

}  // namespace trainer
