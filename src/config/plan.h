#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/triple.h"

// What is decided from the data, once. It travels in the manifest and in every model, and is all that prediction needs.
namespace trainer {

struct ChannelPlan {
  std::string name;
  bool windowed = false;  // clip to [low, high] and use this mean and deviation; otherwise each scan's own
  double low = 0;
  double high = 0;
  double mean = 0;
  double deviation = 1;

  bool operator==(const ChannelPlan&) const = default;
};
TRAINER_JSON(ChannelPlan, name, windowed, low, high, mean, deviation)

struct ClassLabel {
  int value = 0;  // in label files
  std::string name;

  bool operator==(const ClassLabel&) const = default;
};
TRAINER_JSON(ClassLabel, value, name)

struct Preprocessing {
  Real3 spacing{};
  std::vector<ChannelPlan> channels;
  std::vector<ClassLabel> classes;  // by rising value; the first is the background, 0
};
TRAINER_JSON(Preprocessing, spacing, channels, classes)

struct StagePlan {
  std::int64_t features = 0;
  Int3 kernel{};
  Int3 stride{};
};
TRAINER_JSON(StagePlan, features, kernel, stride)

struct Plan {
  Preprocessing preprocessing;
  Int3 patch{};
  std::vector<StagePlan> stages;
};
TRAINER_JSON(Plan, preprocessing, patch, stages)

}  // namespace trainer
