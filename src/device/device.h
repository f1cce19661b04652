#pragma once

#include <exception>
#include <string>

#include "base/json.h"
#include "config/config.h"

// Devices are named "cpu" or "cuda:N". This header includes no LibTorch.
namespace trainer {

// Resolves "auto" and "cuda". Throws Error with ExitCode::no_gpu for a GPU that is not there.
std::string choose_device(const std::string& requested);

// bf16 where the hardware computes in it; else fp16 on a GPU and fp32 on a CPU.
Precision best_precision(const std::string& device);

// Applies device, device_memory_limit, debug and train.threads, all resolved. Call it once, before any tensor exists.
void set_up_compute(const Config& config);

bool is_out_of_memory(const std::exception& error);
void release_cached_memory();

// What decides the arithmetic, for the manifest.
Json describe_hardware(const std::string& device);
std::string libtorch_version();

}  // namespace trainer
