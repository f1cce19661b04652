#pragma once

#include <string>
#include <vector>

#include "checkpoint/model_file.h"

namespace trainer {

// Each file's path within the folder, and its contents. The weights come last, so that a folder with them is complete.
using ExportedFiles = std::vector<std::pair<fs::path, std::string>>;

// A model folder for nnUNetv2_predict_from_modelfolder. It warns of each part of the model that nnU-Net cannot express,
// and throws Error if that is the network itself.
ExportedFiles export_to_nnunet(const std::vector<ModelFile>& folds, bool force);

}  // namespace trainer
