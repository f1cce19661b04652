#pragma once

#include "base/json.h"
#include "config/requested.h"
#include "run/process.h"
#include "task/task.h"
#include "train/run.h"

namespace trainer {

// Resolves the keys that depend on this machine. `wanted_device` is the user's, which a run that resumes has replaced
// in `requested` by the one that it had. Throws Error.
MachineConfig resolve_machine(const RequestedConfig& requested, const std::string& wanted_device,
                              const Ranks& ranks = {});

// Takes the device into use, with its clock locked until the process ends if the config asks for that.
void take_device(Process& process, const ComputeConfig& compute);

// Takes the device, and builds the network there for training.
std::shared_ptr<Network> build_network(Process& process, const Config& config, const Plan& plan);

// The same, as a run of one rank that writes nothing. It keeps the references.
Run open_unrecorded(Process& process, const CheckedRun& run, InitialWeights& initial_weights, Journal& journal);

Json program_versions();

// Throws Error for a 3D network on a cuDNN that is known to compute such networks wrongly.
void require_sound_cudnn(const ComputeConfig& compute, const Plan& plan);

}  // namespace trainer
