#include <ATen/Context.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>

#include "device/gpu.h"

namespace trainer::gpu {
namespace {

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
  return properties;
}

}  // namespace

bool is_built_in() { return true; }

int count() { return c10::cuda::device_count(); }

std::string advice() {
  return "Start the container with --gpus, and check the driver with nvidia-smi. Inside, GPUs count from 0.";
}

std::string name(int index) { return properties_of(index).name; }

bool has_bf16(int index) { return properties_of(index).major >= 8; }

void use(int index, std::optional<std::int64_t> memory_limit) {
  const auto device = static_cast<c10::DeviceIndex>(index);
  at::globalContext().lazyInitCUDA();
  c10::cuda::set_device(device);
  if (!memory_limit) return;
  const double share = static_cast<double>(*memory_limit) / static_cast<double>(properties_of(index).totalGlobalMem);
  c10::cuda::CUDACachingAllocator::setMemoryFraction(std::min(share, 1.0), device);
}

void empty_cache() { c10::cuda::CUDACachingAllocator::emptyCache(); }

}  // namespace trainer::gpu
