#pragma once

#include <map>

#include "config/plan.h"
#include "predict/patch_model.h"
#include "telemetry/heartbeat.h"

// `predict`, for a model that classifies pictures. Both throw Error.
namespace trainer {

// By their paths below `input`, which may also be one picture.
std::map<std::string, fs::path> list_pictures(const fs::path& input);

// It goes on past bad pictures, and throws once the table of the others is written.
void predict_classes(const std::map<std::string, fs::path>& pictures, const fs::path& output, const Plan& plan,
                     const PatchModel& model, const Config& config, Heartbeat& heartbeat);

}  // namespace trainer
