#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>

#include "image/volume.h"
#include "sampling/case_pool.h"

// A sample is a pure function of its draw, and a draw of (seed, timeline, step, slot, attempt).
namespace trainer {

// What decides the draws of one step.
struct BatchRequest {
  std::int64_t seed;
  std::int64_t timeline;  // how many rollbacks apply to this step
  std::int64_t step;
  int size;
  const CasePool& cases;
  // A case that is not usable is replaced by the next attempt's, which leaves all other draws as they were. At least
  // one case must be usable.
  std::function<bool(std::size_t)> usable;
};

struct Draw {
  std::int64_t step = 0;
  int slot = 0;                // in the global batch
  std::size_t case_index = 0;  // in the manifest
  bool on_foreground = false;  // whether the slot is one of those that oversample the foreground
  std::uint64_t seed = 0;      // of everything random about this sample, dropout too

  auto operator<=>(const Draw&) const = default;
};

// Becomes a tensor of (sample, channel, z, y, x), or of (sample, value).
using SampleTarget = std::variant<Mask, Image, std::vector<float>>;

// In a classification target: a label that is not known, and so gives no gradient.
constexpr float unknown_target = -1;

struct Sample {
  Draw draw;
  Image image;
  std::map<std::string, SampleTarget> targets;  // what the task's loss needs, under names of its choice
};

}  // namespace trainer
