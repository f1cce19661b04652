#pragma once

#include <functional>
#include <optional>
#include <string>

#include "checkpoint/model_file.h"

namespace trainer {

// The weights that init_from names. They are read when they are first needed, which for a resumed run may be never,
// and planning, checking and step 0 share that one copy. Calls throw Error.
class InitialWeights {
 public:
  using Reader = std::function<ModelFile(const fs::path&)>;

  explicit InitialWeights(std::optional<fs::path> path, Reader read = read_weights)
      : path_(std::move(path)), read_(std::move(read)) {}

  bool are_given() const { return path_.has_value(); }
  const fs::path& path() const { return path_.value(); }

  const ModelFile& file();
  const TensorSet& tensors() { return file().weights; }

  // The plan of one of our own models or nnU-Net's; none for a checkpoint or bare weights.
  std::optional<Plan> plan();

  // As in ModelFile.
  const Choices& inherited_keys() { return file().inherited_keys; }

  // Of the tensors alone, so it is the same for a model and for its checkpoint.
  std::string checksum();

  // Throws BadFile unless they are the weights that a run was started from.
  void require_checksum(const std::string& expected);

  // Frees their memory. A later call reads them again.
  void release() { file_.reset(); }

 private:
  std::optional<fs::path> path_;
  Reader read_;
  std::optional<ModelFile> file_;
};

}  // namespace trainer
