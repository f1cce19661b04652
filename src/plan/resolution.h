#pragma once

#include <optional>
#include <vector>

#include "config/plan.h"
#include "dataset/check.h"
#include "plan/occurrences.h"

namespace trainer {

// A small patch of a finely sampled scan shows too little to tell a large organ from its surroundings. This returns a
// coarser spacing, at which a patch with as many voxels as `patch` covers the median scan, or comes as near to that as
// the thinnest class allows. It returns none if that would gain little.
std::optional<Real3> coarser_spacing(const Preprocessing& preprocessing, const Int3& patch,
                                     const std::vector<CheckedCase>& cases,
                                     const std::vector<ClassOccurrences>& classes);

}  // namespace trainer
