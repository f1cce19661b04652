#pragma once

#include <cmath>
#include <map>
#include <string>

#include "base/triple.h"

namespace trainer {

// One class in one case.
struct Occurrence {
  double volume = 0;     // in cubic millimetres
  Real3 centroid{};      // in millimetres
  double thickness = 0;  // these three as LabelGeometry defines them
  double least_volume = INFINITY;
  double intensity = 0;
};

struct ClassOccurrences {
  std::string name;
  std::map<std::string, Occurrence> by_case = {};
};

}  // namespace trainer
