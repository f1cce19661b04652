#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "base/json.h"

namespace trainer {

// Voxel counts for one label in one case.
struct Overlap {
  std::int64_t truth = 0;
  std::int64_t predicted = 0;
  std::int64_t both = 0;
};
TRAINER_JSON(Overlap, truth, predicted, both)

// By label. The background, and labels that neither mask has, are left out.
using Overlaps = std::map<int, Overlap>;

template <class Label>
Overlaps count_overlaps(std::span<const Label> truth, std::span<const Label> predicted) {
  Overlaps overlaps;
  for (std::size_t start = 0, end = 0; start < truth.size(); start = end) {
    while (end < truth.size() && truth[end] == truth[start] && predicted[end] == predicted[start]) ++end;
    const auto run = static_cast<std::int64_t>(end - start);
    overlaps[truth[start]].truth += run;
    overlaps[predicted[start]].predicted += run;
    if (truth[start] == predicted[start]) overlaps[truth[start]].both += run;
  }
  overlaps.erase(0);
  return overlaps;
}

inline double dice(const Overlap& overlap) {
  return 2 * static_cast<double>(overlap.both) / static_cast<double>(overlap.truth + overlap.predicted);
}

}  // namespace trainer
