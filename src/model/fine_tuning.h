#pragma once

#include "model/network.h"

namespace trainer {

// Loads another run's or library's weights into an initialised network. A head of another size keeps its fresh values,
// and tables of positions are resized. Returns a line for each tensor that was not taken as it is. Any other difference
// is BadFile, naming `source`.
std::vector<std::string> take_weights(const Network& network, TensorSet weights, const fs::path& source);

}  // namespace trainer
