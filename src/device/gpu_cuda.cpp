#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <dlfcn.h>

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

int cuda_version() { return CUDART_VERSION; }

// LibTorch 2.5 reports only the version that it was compiled with.
int cudnn_version() {
  const auto ask = reinterpret_cast<std::size_t (*)()>(::dlsym(RTLD_DEFAULT, "cudnnGetVersion"));
  return ask != nullptr ? static_cast<int>(ask()) : 0;
}

std::vector<std::string> uuids(std::string& failure) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    failure = cudaGetErrorString(status);
    std::ignore = cudaGetLastError();  // or the next call would report it
    return {};
  }
  std::vector<std::string> found;
  for (int index = 0; index < count; ++index) {
    std::string& text = found.emplace_back("GPU");
    const cudaUUID_t uuid = properties_of(index).uuid;
    for (int i = 0; const unsigned char byte : uuid.bytes) {
      if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
      text += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
      ++i;
    }
  }
  return found;
}

std::string name(int index) { return properties_of(index).name; }

bool has_bf16(int index) { return properties_of(index).major >= 8; }

void use(int index, std::optional<std::int64_t> memory_limit) {
  const auto device = static_cast<c10::DeviceIndex>(index);
  c10::cuda::set_device(device);
  std::ignore = at::empty({1}, at::Device(at::kCUDA, device));  // starts the allocator, in every LibTorch
  if (!memory_limit) return;
  const double share = static_cast<double>(*memory_limit) / static_cast<double>(properties_of(index).totalGlobalMem);
  c10::cuda::CUDACachingAllocator::setMemoryFraction(std::min(share, 1.0), device);
}

at::Tensor upload(const at::Tensor& pinned) {
  static const c10::cuda::CUDAStream side = c10::cuda::getStreamFromPool();
  const c10::cuda::CUDAStream main = c10::cuda::getCurrentCUDAStream();
  const c10::cuda::CUDAStreamGuard on_side(side);
  at::Tensor copy = pinned.to(side.device(), /*non_blocking=*/true);
  c10::Event copied(at::kCUDA);
  copied.record(side);
  copied.block(main);
  copy.record_stream(main);  // its memory belongs to the side stream, which must not reuse it early
  return copy;
}

void wait_for_queued_work() { c10::cuda::getCurrentCUDAStream().synchronize(); }

std::int64_t failed_allocations() {
  return c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device()).num_ooms;
}

void empty_cache() { c10::cuda::CUDACachingAllocator::emptyCache(); }

}  // namespace trainer::gpu
