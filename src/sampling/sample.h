#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <span>

#include "cache/prepared_case.h"
#include "config/config.h"
#include "sampling/case_pool.h"
#include "sampling/supervision.h"

// A sample is a pure function of its draw, and a draw of (seed, timeline, step, slot, attempt).
namespace trainer {

struct Draw {
  std::int64_t step = 0;
  int slot = 0;                // in the global batch
  std::size_t case_index = 0;  // in the case store
  bool on_foreground = false;
  std::uint64_t seed = 0;  // of everything random about this sample, dropout too

  auto operator<=>(const Draw&) const = default;
};

struct Sample {
  Draw draw;
  Image image;
  Mask label;
  std::vector<float> annotated;  // 1 for each target that `label` tells of, else 0
  std::vector<float> answers;    // for the head
};

// The batch of one step. `timeline` counts the rollbacks that apply to it. A case that is not `usable` is replaced
// by the next attempt's, which leaves all other draws as they were; at least one case must be usable.
std::vector<Draw> draw_batch(const Config& config, std::int64_t timeline, std::int64_t step, const CasePool& cases,
                             const std::function<bool(std::size_t)>& usable);

Sample make_sample(const PreparedCase& prepared, const CaseFacts& facts, const Draw& draw, const Plan& plan,
                   const AugmentConfig& augment);

}  // namespace trainer
