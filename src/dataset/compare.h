#pragma once

#include "config/labeling.h"

namespace trainer {

struct CompareJob {
  std::string truth;
  std::string prediction;
  double tolerance = 0;
  // Of a run. Without them, each value in either mask is a class.
  Labeling labeling;
  LabelCoding coding;
  std::vector<bool> annotated;
};
TRAINER_JSON(CompareJob, truth, prediction, tolerance, labeling, coding, annotated)

// What compute_mask_metrics gives. It runs in a decoder process.
Json compare_masks(const CompareJob& job);

}  // namespace trainer
