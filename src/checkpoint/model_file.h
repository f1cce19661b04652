#pragma once

#include <cstdint>
#include <optional>

#include "base/read_file.h"
#include "base/safetensors.h"
#include "checkpoint/lineage.h"
#include "config/plan.h"
#include "config/values.h"

namespace trainer {

// model.safetensors and best.safetensors: weights, and the plan that prediction needs. Nothing in one tells runs
// apart, so equal weights give equal files.
struct ModelFile {
  bool is_nnunets() const { return !inherited_keys.is_null(); }
  // Whether it is to predict with all overlapping windows, and not only with those that find doubt.
  bool needs_all_windows() const { return is_nnunets() || was_validated_with_all_windows; }

  Plan plan;
  std::int64_t step = 0;
  std::map<std::string, double> metrics;  // of its validation, by name
  TensorSet weights;
  std::shared_ptr<const void> owner = {};  // of the weights' memory, once read
  Choices inherited_keys = {};             // only of nnU-Net's models: the config values that give a new run this plan
  bool is_transient = false;               // whether it is the newest checkpoint of a run that has not finished
  std::optional<Lineage> lineage = {};     // only of initial weights whose run is known
  bool was_validated_with_all_windows = false;  // as all models of version 1 were
};

EncodedTensors encode_model(const ModelFile& model);

// Throws BadFile if it is damaged, or not one of ours.
ModelFile read_model(const fs::path& path);

// None if it is missing or damaged.
std::optional<ModelFile> read_model_if_whole(const fs::path& path);

// In a checkpoint, the weights are the tensors whose names start with this.
constexpr std::string_view weights_prefix = "model.";
TensorSet weights_in(const TensorSet& checkpoint);

// A checksum of the tensors' values alone, in the order of their names.
std::string digest_of(const TensorSet& weights);

// Whether a file starts as torch.save writes it.
bool is_torch_file(const fs::path& path);

// Just the weights, from a model, a checkpoint, any other safetensors file, or the folder of a run or checkpoint.
ModelFile read_weights(const fs::path& path);

// The contents of a TorchScript file. Throws BadFile if it has another checksum, unless that is empty.
std::string read_script(const fs::path& path, const std::string& expected_checksum);

}  // namespace trainer
