#pragma once

#include <vector>

#include "dataset/check.h"

namespace trainer {

// Whether planning may need a CT window for this dataset, and so its intensities.
bool may_need_window(const Dataset& dataset, const DataConfig& data);

// Names the run's channels, and plans how each is normalised. Throws Error if the datasets' do not go together.
std::vector<ChannelPlan> plan_channels(const Collection& collection, const std::vector<CheckedCase>& cases,
                                       const DataConfig& data);

}  // namespace trainer
