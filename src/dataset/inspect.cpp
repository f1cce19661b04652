#include "dataset/inspect.h"

#include <cmath>

#include "formats/scan.h"

namespace trainer {

Json inspect_scan(const InspectJob& job) {
  const Scan scan = read_as_stored(job.path, job.as_label ? Reading::labels : Reading::intensities);
  const Image& image = scan.image;
  const std::int64_t voxels = product(image.shape);

  double low = INFINITY;
  double high = -low;
  double sum = 0;
  double weighted_sum = 0;
  std::int64_t not_finite = 0;
  std::map<float, std::int64_t> labels;
  for (std::int64_t i = 0; i < std::ssize(image.voxels); ++i) {
    const float value =
        image.voxels[scan.channels_vary_fastest ? (i % image.channels * voxels) + (i / image.channels) : i];
    if (!std::isfinite(value)) {
      ++not_finite;
      continue;
    }
    low = std::min<double>(low, value);
    high = std::max<double>(high, value);
    sum += value;
    weighted_sum += value * static_cast<double>(1 + (i % 251));
    if (job.as_label && labels.size() <= most_classes) ++labels[value];
  }

  std::vector<double> affine;
  for (int row = 0; row < 3; ++row) {
    for (const double value : scan.grid.affine[row]) affine.push_back(row < 2 ? 0 - value : value + 0);
  }
  const bool placed = !scan.stored_spacing.empty();
  Json facts{{"shape", scan.stored_shape},
             {"spacing", placed ? Json(scan.stored_spacing) : Json()},
             {"affine_lps", placed ? Json(affine) : Json()},
             {"min", low},
             {"max", high},
             {"sum", sum},
             {"weighted_sum", weighted_sum},
             {"not_finite", not_finite},
             {"warnings", scan.warnings}};
  if (labels.size() > most_classes) labels.clear();
  for (const auto& [value, count] : labels) facts["labels"][fmt::format("{}", value)] = count;
  for (const auto& [place, name] : scan.segments) {
    facts["segments"].push_back({{"name", name}, {"layer", place.first}, {"value", place.second}});
  }
  return facts;
}

}  // namespace trainer
