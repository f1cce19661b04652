#include "dataset/compare.h"

#include "dataset/case_files.h"
#include "image/geometry.h"
#include "image/mask_metrics.h"

namespace trainer {
namespace {

CompareJob with_classes_of(CompareJob job, const Labels& truth, const Labels& prediction) {
  auto counts = count_values(truth);
  counts.merge(count_values(prediction));
  counts.try_emplace(0);
  if (counts.size() > most_classes) {
    throw BadFile(job.truth, "it and {} have over {} label values. Are both masks?", job.prediction, most_classes - 1);
  }
  for (int index = 0; const auto& [value, count] : counts) {
    job.labeling.values.push_back(value);
    if (index > 0) job.labeling.targets.push_back({.name = "", .painted = index, .classes = {index}});
    job.coding.classes[value] = index++;
  }
  job.annotated.assign(job.labeling.targets.size(), true);
  return job;
}

}  // namespace

Json compare_masks(const CompareJob& job) {
  LabelScan truth = read_ras_labels(job.truth, job.coding.names);
  LabelScan prediction = read_ras_labels(job.prediction, {});
  if (!truth.has_position && truth.grid.shape == prediction.grid.shape) truth.grid = prediction.grid;
  if (!prediction.overlaps.empty() || (!truth.overlaps.empty() && job.labeling.values.empty())) {
    throw BadFile(prediction.overlaps.empty() ? job.truth : job.prediction,
                  "its labels overlap. Only ground truth may, with the --run that trained on such masks.");
  }
  if (!truth.segments.empty() && place_within(truth.grid, prediction.grid)) {
    fit_to_grid(truth, job.truth, prediction.grid, job.prediction);
  }
  fit_to_grid(prediction, job.prediction, truth.grid, job.truth);

  const CompareJob full = job.labeling.values.empty() ? with_classes_of(job, truth.labels, prediction.labels) : job;
  std::map<int, int> written;
  for (int index = 0; const int value : full.labeling.values) written[value] = index++;
  return compute_mask_metrics(to_classes(truth.labels, classes_of_values(truth, full.coding, job.truth), job.truth),
                              to_classes(prediction.labels, written, job.prediction), full.labeling, full.annotated,
                              SurfaceOptions{.spacing = spacing_of(truth.grid), .tolerance = job.tolerance});
}

}  // namespace trainer
