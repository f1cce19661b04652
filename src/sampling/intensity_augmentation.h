#pragma once

#include "base/random.h"
#include "image/volume.h"
#include "sampling/augmentation.h"

namespace trainer {

// Noise, blur, brightness, contrast, low resolution and gamma, in that order, with nnU-Net's ranges. Each has its own
// stream, so changing one probability leaves the other changes as they were.
void augment_intensities(Image& patch, const Augmentation& augment, Key key);

}  // namespace trainer
