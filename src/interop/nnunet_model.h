#pragma once

#include <optional>
#include <vector>

#include "checkpoint/model_file.h"

// A model folder as nnU-Net v2 leaves it: plans.json, dataset.json, and fold_N/checkpoint_final.pth for each fold.
// Calls throw Error.
namespace trainer {

// Whether `path` is such a folder, one of its folds, or a checkpoint in one. It refuses the folders above a model's,
// and nnU-Net v1's models, by name.
bool is_nnunet_model(const fs::path& path);

// One for each fold that `path` has. As in nnU-Net, fold_all does not join numbered folds.
std::vector<fs::path> nnunet_checkpoints(const fs::path& path, bool best);

// That of `fold` if there is one, and otherwise the first.
fs::path nnunet_checkpoint_for(const fs::path& path, std::optional<int> fold);

// As one of our own models, which gives the same masks.
ModelFile read_nnunet_model(const fs::path& checkpoint);

}  // namespace trainer
