#pragma once

#include <set>

#include "config/labeling.h"

namespace trainer {

struct CompareJob {
  std::string truth;
  std::string prediction;
  std::vector<std::string> images;  // these two as in CaseSource, if the scan is known
  std::vector<std::string> series;
  double tolerance = 0;
  // Of a run. Without them, each value or name in either mask is a class.
  Labeling labeling;
  LabelCoding coding;
  std::vector<bool> annotated;
  std::vector<int> absent;  // the targets that are known to be absent where DICOM structures lack them
};
TRAINER_JSON(CompareJob, truth, prediction, images, series, tolerance, labeling, coding, annotated, absent)

struct MaskComparison {
  Json classes;  // what compute_mask_metrics gives
  std::vector<std::string> warnings;
  std::vector<std::string> not_annotated;  // of a run's classes

  // Without a run:
  std::map<int, std::string> names;  // of those classes, where a mask has any
  bool goes_by_name = false;         // so that their numbers hold only in this case
  bool may_lack_structures = false;  // so that the truth annotates only those that it has,
  std::set<std::string> true_names;  // which are these, as from name_key()
  std::set<int> true_values;         // in the foreground
  std::set<int> predicted_values;
};
TRAINER_JSON(MaskComparison, classes, warnings, not_annotated, names, goes_by_name, may_lack_structures, true_names,
             true_values, predicted_values)

// It runs in a decoder process. Without a run, a mask that has only 255 is read as 1 if the other has only 1.
MaskComparison compare_masks(const CompareJob& job);

}  // namespace trainer
