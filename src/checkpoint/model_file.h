#pragma once

#include <cstdint>
#include <optional>

#include "base/read_file.h"
#include "base/safetensors.h"
#include "config/plan.h"

namespace trainer {

// model.safetensors and best.safetensors: weights, and the plan that prediction needs. Nothing in one tells runs
// apart, so equal weights give equal files.
struct ModelFile {
  Plan plan;
  std::int64_t step = 0;
  double score = 0;  // the one that the plan names
  TensorSet weights;
  std::shared_ptr<const void> owner = {};  // of the weights' memory, once read
};

EncodedTensors encode_model(const ModelFile& model);

// Throws BadFile if it is damaged, or not one of ours.
ModelFile read_model(const fs::path& path);

// None if it is missing or damaged.
std::optional<ModelFile> read_model_if_whole(const fs::path& path);

// In a checkpoint, the weights are the tensors whose names start with this.
constexpr std::string_view weights_prefix = "model.";

// Just the weights, from a model, a checkpoint, any other safetensors file, or the folder of a run or checkpoint.
ModelFile read_weights(const fs::path& path);
// Of those weights alone, so it is the same for a model and for its checkpoint.
std::string checksum_of_weights(const fs::path& path);

// Without the second names that an export gives a U-Net's.
TensorSet as_weights_of(const Plan& plan, const TensorSet& weights);

// The contents of a TorchScript file. Throws BadFile if the plan has the checksum of another.
std::string read_script(const fs::path& path, const NetworkPlan& plan);

}  // namespace trainer
