#pragma once

#include <functional>
#include <vector>

#include "base/error.h"
#include "cache/prepared_case.h"
#include "config/plan.h"

namespace trainer {

// Class scores for one patch of the plan's size.
using PatchModel = std::function<Image(const Image& patch)>;

class NotFinite : public Error {
 public:
  NotFinite()
      : Error(ExitCode::cannot_continue,
              "the model's scores are not finite, so its training diverged. Train with a lower train.learning_rate.") {}
};

// Where windows start along an axis: evenly spread, overlapping by half or more. A short axis gets one, centred.
std::vector<std::int64_t> window_starts(std::int64_t size, std::int64_t window);

// Scores for a whole image, from windows that each count most at their centre. Throws NotFinite.
Image sliding_window(const VolumeView<float>& image, const Int3& patch, const PatchModel& model);

// A case's classes on its source's grid, in the canonical orientation.
Mask segment(const PreparedCase& prepared, const Plan& plan, const PatchModel& model);

// That mask as a label file stores it: in the source's own axis order, with the dataset's label values.
Volume<std::uint16_t> to_source_labels(Mask mask, const Grid& source_grid, const std::vector<ClassLabel>& classes);

}  // namespace trainer
