#pragma once

#include <functional>
#include <memory>
#include <string>

#include "checkpoint/model_file.h"
#include "config/config.h"
#include "image/volume.h"

namespace trainer {

// Before any softmax or sigmoid.
struct PatchScores {
  Image voxels;
  std::vector<float> classes;  // the head's
};

// Scores one patch of the plan's size.
using PatchModel = std::function<PatchScores(const Image& patch)>;

class UNet;

// Follows the network's weights as they change.
PatchModel as_patch_model(std::shared_ptr<const UNet> network, const std::string& device, Precision precision);

PatchModel load_patch_model(const ModelFile& file, const fs::path& source, const std::string& device,
                            Precision precision);

}  // namespace trainer
