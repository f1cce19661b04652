#pragma once

#include "base/json.h"
#include "cli/process.h"
#include "config/config.h"

namespace trainer {

// Fills in what depends on this machine and is still on `auto`: device, precision, threads, workers and cache.
// `wanted_device` is the user's, which a run that resumes has replaced in `config` by the one that it had.
void resolve_for_machine(Config& config, const std::string& wanted_device, const Ranks& ranks = {});

// Takes the device into use, with its clock locked until the process ends if the config asks for that.
void take_device(Process& process, const Config& config);

Json program_versions();

}  // namespace trainer
