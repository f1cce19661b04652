#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/safetensors.h"

namespace trainer {

// Identifies a checkpoint's run and step.
struct CheckpointLabel {
  std::string run_id;
  std::int64_t step = 0;
  std::int64_t journal_length = 0;
};

// A checkpoint that was read and verified. `state` points into `file`.
struct Checkpoint {
  CheckpointLabel label;
  TensorSet state;
  std::shared_ptr<const std::string> file;
};

EncodedTensors encode_checkpoint(const CheckpointLabel& label, TensorSet state);

// Throws BadFile for damage, and IoError once its tries are used up.
Checkpoint read_checkpoint(const fs::path& path);

}  // namespace trainer
