#pragma once

#include <vector>

#include "plan/preprocessing.h"

namespace trainer {

// Names the run's channels, and plans how each is normalised. Throws Error if the datasets' do not go together.
std::vector<ChannelPlan> plan_channels(const Collection& collection, const std::vector<CheckedCase>& cases,
                                       const PreprocessingKeys& keys, const std::optional<Plan>& inherited);

}  // namespace trainer
