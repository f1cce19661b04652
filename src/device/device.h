#pragma once

#include <exception>
#include <string>

#include "base/json.h"
#include "config/config.h"

// Devices are named "cpu" or "cuda:N". This header includes no LibTorch.
namespace trainer {

// bf16 where the hardware computes in it; else fp16 on a GPU and fp32 on a CPU.
Precision best_precision(const std::string& device);

// Call it once, before any tensor exists.
void set_up_compute(const ComputeConfig& compute);

// Whether the CPU uses our own operators. If not, it takes a GPU's path, through LibTorch's.
bool fuses_on_cpu();

bool is_out_of_memory(const std::exception& error);
void release_cached_memory();

// With `debug`, autograd throws at the first operation that gives a NaN.
bool is_anomaly(const std::exception& error);

// On a GPU, also those that cuDNN recovered from by choosing another algorithm.
std::int64_t failed_allocations(const std::string& device);

// What decides the arithmetic, for the manifest. The ranks are part of that only with `train.shards: ranks`.
Json describe_hardware(const std::string& device, int ranks);
std::string libtorch_version();

}  // namespace trainer
