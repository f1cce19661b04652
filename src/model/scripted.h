#pragma once

#include "model/network.h"

namespace trainer {

// The user's own network, from torch.jit.save. Its first weights are those in the file. Throws Error if the file is not
// the one in the plan, or does not turn a patch of the plan into its scores.
std::shared_ptr<Network> load_scripted(const Plan& plan, at::Device device, const fs::path& path);

}  // namespace trainer
