#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/plan.h"
#include "config/values.h"

namespace trainer {

// One configuration of nnU-Net's plans file, in our terms.
//
// nnU-Net transposes each scan by `transpose_forward`. We leave the scan as it is, and transpose the spacing, the patch
// and the kernels back instead, which gives the same result.
struct NnUNetPlan {
  Plan plan;              // without classes and channel names, which are in dataset.json
  Choices keys;           // the config values that give a new run this plan
  std::vector<int> axes;  // for each axis of nnU-Net's patch, which of our network's it is: 0 for x, 1 for y, 2 for z
};

// Without a name it takes 3d_fullres, or else 2d. Throws BadFile, which names what is not supported.
NnUNetPlan read_nnunet_plans(const fs::path& path, const std::optional<std::string>& configuration);

}  // namespace trainer
