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
  Image voxels;                // empty from a classifier
  std::vector<float> classes;  // the head's
};

// Scores one patch of the plan's size.
using PatchModel = std::function<PatchScores(const Image& patch)>;

class Network;

// Follows the network's weights as they change.
PatchModel as_patch_model(std::shared_ptr<const Network> network, const std::string& device, Precision precision);

// A scripted network lies beside `source`.
PatchModel load_patch_model(const ModelFile& file, const fs::path& source, const std::string& device,
                            Precision precision);

}  // namespace trainer
