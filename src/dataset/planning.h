#pragma once

#include <string>
#include <vector>

#include "dataset/check.h"

namespace trainer {

// Plans by nnU-Net's rules from all good cases, so that the folds of a dataset share one plan and one cache. Whatever
// `config` sets is kept; what it leaves on `auto` under data, model and train is filled in, bar precision and threads.
// `config.device` must be resolved: a CPU gets a smaller and shorter recipe. Nothing depends on free memory.
// `plan` comes with its channels and its labeling.
Plan plan_run(Plan plan, const std::vector<CheckedCase>& cases, std::int64_t training_cases, Config& config);

// Turns train.epochs into train.steps. An epoch is as many samples as there are training cases.
void resolve_epochs(TrainConfig& train, std::int64_t training_cases);

}  // namespace trainer
