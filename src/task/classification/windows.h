#pragma once

#include <vector>

#include "config/plan.h"
#include "image/volume.h"

namespace trainer {

struct Predictor;

struct Verdict {
  std::vector<float> logits;
  bool is_ambiguous = false;  // since parts of the scan got different classes, and their mean was taken
};

// A scan that is larger than the network's input comes as several windows, whose channels follow one another. A finding
// in one window outweighs its absence from the others, if some class's name says that it means no finding, as "healthy"
// does. Throws NotFinite.
Verdict classify_windows(const Image& windows, const Plan& plan, const Predictor& model);

}  // namespace trainer
