#pragma once

#include <functional>
#include <memory>

#include "checkpoint/model_file.h"
#include "interop/pickle.h"

// The files that torch.save writes: a zip archive of a pickle and the tensors' storages. This header includes no
// LibTorch.
namespace trainer {

// Calls throw BadFile and IoError.
class TorchFile {
 public:
  explicit TorchFile(const fs::path& path);

  const Pickle::Value& root() const { return pickle_.root(); }

  // The tensors of a state_dict, without a plan. It reads no other storage, such as the optimiser's.
  ModelFile read_tensors(const Pickle::Value& state) const;

 private:
  class Archive;

  fs::path path_;
  std::shared_ptr<Archive> archive_;
  std::string pickled_;
  Pickle pickle_;
};

// The weights in a file that is a state_dict, or has one under a usual key.
ModelFile read_torch_weights(const fs::path& path);

}  // namespace trainer
