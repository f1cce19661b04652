#pragma once

#include "base/safetensors.h"

// nnU-Net's modules hold each layer twice, and its decoder holds the encoder too. A strict load wants every name.
namespace trainer {

TensorSet with_aliases(const TensorSet& weights);

// Only a name whose tensor equals that of the plain name is dropped.
TensorSet without_aliases(const TensorSet& weights);

}  // namespace trainer
