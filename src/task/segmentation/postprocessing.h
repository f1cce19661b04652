#pragma once

#include <cmath>
#include <vector>

#include "config/plan.h"
#include "image/volume.h"

namespace trainer {

// One step of postprocessing: it removes some of a target's connected components. Targets are given by their places in
// the labeling.
struct Cleanup {
  bool operator==(const Cleanup&) const = default;

  int target = 0;
  double least_volume = INFINITY;  // in cubic millimetres; by default, only the largest stays
  // For a class that a case may lack. With it, even the largest component can go, and so does each whose mean
  // probability is lower.
  std::optional<double> least_probability = {};
};

// A predicted mask, with what postprocessing needs to know about it.
struct Draft {
  Mask mask;
  std::vector<float> probabilities = {};  // the mean of each of the mask's Components, if needs_probabilities()
};

bool needs_probabilities(const std::vector<Cleanup>& steps);

// For the targets that a user names. Throws Error as find_targets does.
std::vector<Cleanup> keep_largest_of(const std::vector<std::string>& names, const Labeling& labeling,
                                     std::string_view key, ExitCode code = ExitCode::bad_config);

// Returns how many voxels each target has lost.
std::vector<std::int64_t> postprocess(Draft& draft, const Grid& grid, const Labeling& labeling,
                                      const std::vector<Cleanup>& steps);

// For Plan::postprocessing, and back. Reading throws UnknownName.
std::vector<Json> postprocessing_steps(const Labeling& labeling, const std::vector<Cleanup>& steps);
std::vector<Cleanup> cleanups_of(const Plan& plan, const Labeling& labeling);

}  // namespace trainer
