#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/ranks.h"
#include "telemetry/nvml.h"

// Which device to compute on. Devices are named "cpu" or "cuda:N".
namespace trainer {

// What there is to know about this machine's GPUs.
struct GpuFacts {
  int cuda = 0;                     // that this program was built for: 12010 is 12.1, and 0 is the cpu build
  int cudnn = 0;                    // that was loaded: 91002 is 9.10.2
  std::vector<std::string> usable;  // the UUID of cuda:0, cuda:1 and so on
  std::string cuda_failure;         // CUDA's own explanation of why none is usable
  nvml::Driver driver;
  std::vector<nvml::Gpu> present;
  std::optional<std::string> visible_devices;  // $CUDA_VISIBLE_DEVICES
  bool in_container = false;
};

GpuFacts find_gpus();

// The likeliest reason why there are too few usable GPUs, and its fix.
std::string explain_missing_gpu(const GpuFacts& facts);

// Why this build suits that GPU badly, if it does, and the fix.
std::optional<std::string> explain_misfit(const GpuFacts& facts, const nvml::Gpu& gpu);

// What is wrong with the cuDNN that was loaded, if anything is known to be, and the fix.
std::optional<std::string> explain_faulty_cudnn(const GpuFacts& facts);
// Throws Error with that cause, for a network of three dimensions.
void require_sound_cudnn(const GpuFacts& facts, int dimensions);

// The oldest NVIDIA driver for which a CUDA version was released. Its base image refuses most older ones.
int driver_for(int cuda);

// `wanted` is the config's. `previous` is what the run last used, or `wanted` again. A run keeps the type of its
// device, and its GPU if that is still there; a new one takes the GPU with the most free memory among those without a
// display. The ranks of one node take one each, in order. Throws Error with ExitCode::no_gpu.
std::string choose_device(const std::string& wanted, const std::string& previous, const Ranks& ranks,
                          const GpuFacts& facts);

// N of "cuda:N".
std::optional<int> gpu_index(const std::string& device);

}  // namespace trainer
