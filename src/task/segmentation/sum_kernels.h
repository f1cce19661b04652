#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

// The CPU loops behind class_sums.h, on one chunk of a sample's voxels.
namespace trainer::sum_kernels {

constexpr std::int64_t longest_chunk = 2048;

// What each output stands for.
struct Outputs {
  bool softmax = false;  // or else a sigmoid for each
  std::vector<std::vector<int>> classes;
};

struct Chunk {
  const float* logits;  // of the first output
  std::int64_t stride;  // to the next output's
  std::span<const std::uint8_t> labels;
};

// Of one output.
struct Sums {
  float overlap;
  float predicted;
  float truth;
  float cross_entropy;
};

// Writes one Sums for each output.
void sum(const Chunk& chunk, const Outputs& outputs, Sums* sums);

// From the gradient of each output's sums to that of the logits, which is laid out as they are.
void differentiate(const Chunk& chunk, const Outputs& outputs, const Sums* gradients, float* result);

}  // namespace trainer::sum_kernels
