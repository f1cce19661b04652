#pragma once

#include "base/random.h"
#include "config/config.h"
#include "image/volume.h"

namespace trainer {

// Noise, blur, brightness, contrast, low resolution and gamma, in that order, with nnU-Net's ranges. Each has its own
// stream, so changing one probability leaves the other changes as they were.
void vary_appearance(Image& patch, const AugmentConfig& augment, Key key);

}  // namespace trainer
