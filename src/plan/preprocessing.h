#pragma once

#include <optional>
#include <vector>

#include "config/key.h"
#include "dataset/check.h"

// Plans cropping, resampling and normalisation by nnU-Net's rules. All good cases count, so that the folds of a dataset
// share one plan and one cache.
namespace trainer {

struct PreprocessingKeys {
  void bind(KeyBinder& key);
  void check(const ConfigValues& values) const;
  AxisOrder axes() const { return orientation.value_or(AxisOrder::ras); }

  Auto<Real3> spacing;
  Auto<Normalization> normalization;
  Auto<Range> window;
  Auto<double> mean;
  Auto<double> deviation;
  Auto<Crop> crop;
  std::string slice_axis = "none";
  Auto<AxisOrder> orientation;

  // nnU-Net's plans, which a run may follow instead of our planner:
  std::optional<fs::path> plans;
  Auto<std::string> configuration;
};

// With an `inherited` plan, the channels are normalised as in that, unless the keys say otherwise. Throws Error.
Preprocessing plan_preprocessing(const Collection& collection, const std::vector<CheckedCase>& cases,
                                 const PreprocessingKeys& keys, const std::optional<Plan>& inherited = {});

// For 2D images it chooses z, so that they stay one slice. Throws Error if a volume's spacing has no z.
void set_spacing(Preprocessing& plan, const Real3& spacing);

// The values that give this plan, for the resolved config.
Choices choices_of(const Preprocessing& plan);

// Of the cases as they are stored.
Real3 median_spacing(const std::vector<CheckedCase>& cases);

// Of the cases once they are cropped and resampled, in voxels along the scans' axes.
Real3 median_shape(const std::vector<CheckedCase>& cases, const Preprocessing& plan);

// The value of a key that has [x, y, z] for volumes and [x, y] for 2D images, where z becomes 1. Throws Error if it
// does not fit the data.
Int3 with_z(std::string_view key, Int3 shape, int dimensions);

}  // namespace trainer
