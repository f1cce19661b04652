#pragma once

#include <memory>
#include <string>

#include "checkpoint/model_file.h"
#include "config/config.h"
#include "predict/sliding_window.h"

namespace trainer {

class UNet;

// Follows the network's weights as they change.
PatchModel as_patch_model(std::shared_ptr<const UNet> network, const std::string& device, Precision precision);

PatchModel load_patch_model(const ModelFile& file, const fs::path& source, const std::string& device,
                            Precision precision);

}  // namespace trainer
