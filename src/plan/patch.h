#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "config/config.h"
#include "config/key.h"
#include "dataset/check.h"

// Plans the patch size and the batch size by nnU-Net's rules. Nothing depends on the memory that is free.
namespace trainer {

struct PatchKeys {
  void bind(KeyBinder& key);

  Auto<Int3> size;
  Auto<std::int64_t> memory_budget;
};

// How many activations fit into an amount of GPU memory, as nnU-Net has measured for a kind of network.
struct MemoryReference {
  std::int64_t memory = 0;
  double activations = 0;  // of each sample, in a batch of `batch_size`
  int batch_size = 2;
  int least_batch_size = 2;     // the patch shrinks until this many samples fit
  double dataset_fraction = 1;  // the most that one batch may cover
  bool is_requested = false;    // whether the config asks for this memory, so that a CPU is planned for it too
};

// What a network asks of its input, and what it costs.
struct InputLimits {
  Int3 multiple{1, 1, 1};  // of which each side must be one
  bool is_strict = true;   // if not, a size that the user sets is taken as it is

  // How many values the feature maps of one sample hold, which is nnU-Net's measure of memory.
  std::function<std::int64_t(const Int3& patch)> activation_size = {};
  MemoryReference reference = {};
};

// Of the network that would be designed for a patch of about this size.
using LimitsFor = std::function<InputLimits(const Int3& wanted)>;

struct PatchPlan {
  Int3 wanted{};  // the size to design the network for
  Int3 size{};    // that, rounded up to what the network can take
  int batch_size = 0;
  std::int64_t memory_budget = 0;
  double coverage = 0;         // the fraction of the median scan, or slice, that it holds
  double chance_of_voxel = 1;  // that it holds a given voxel of the median scan
  bool is_for_cpu = false;     // whether it is planned smaller than for a GPU
};

// Sizes are along the network's axes. A CPU gets a smaller patch than a GPU. Throws Error.
PatchPlan plan_patch(const PatchKeys& keys, const ComputeConfig& compute, const Preprocessing& preprocessing,
                     const std::vector<CheckedCase>& cases, const LimitsFor& limits_for);

}  // namespace trainer
