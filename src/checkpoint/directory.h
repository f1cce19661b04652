#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/file_system.h"

namespace trainer {

// A folder of checkpoints, `step-NNNNNNNN/state.safetensors`. At any moment, and after a power cut, each is either
// complete or absent. Calls throw IoError. For one thread at a time.
class CheckpointDirectory {
 public:
  CheckpointDirectory(FileSystem& files, fs::path folder) : files_(&files), folder_(std::move(folder)) {}

  std::vector<std::int64_t> steps() const;  // ascending
  fs::path file(std::int64_t step) const;

  void put(std::int64_t step, std::span<const Bytes> pieces);
  void remove(std::int64_t step);

  // Moves a damaged checkpoint into `damaged`, for whoever wants to look at it. It replaces the one before.
  void set_aside(std::int64_t step);

  // Removes what a kill left half written or half removed.
  void sweep();

 private:
  fs::path place(std::int64_t step) const;

  FileSystem* files_;
  fs::path folder_;
};

}  // namespace trainer
