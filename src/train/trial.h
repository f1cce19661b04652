#pragma once

#include "train/run.h"

namespace trainer {

// What the first steps of a run give.
struct Trial {
  double first_loss = 0;
  std::vector<float> first_update;  // of all weights
  std::string digest;               // of the last weights
  double seconds = INFINITY;        // of the fastest step
};

// Takes all of the run's steps from the seed's weights, and saves nothing. Throws Error if it has to skip one.
Trial try_steps(const Run& run);

}  // namespace trainer
