#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace at {
class Tensor;
}

// All that needs CUDA's headers. The build picks gpu_cuda.cpp or gpu_none.cpp.
namespace trainer::gpu {

// Of this build: 12010 is 12.1, and 0 is none.
int cuda_version();

// Of the library that was loaded: 91002 is 9.10.2, and 0 is none.
int cudnn_version();

// Of the GPUs that CUDA can use, as NVML writes them. If there is none, `failure` gets CUDA's reason.
std::vector<std::string> uuids(std::string& failure);

// These take an index into uuids().
std::string name(int index);
bool has_bf16(int index);
void use(int index, std::optional<std::int64_t> memory_limit);

// The rest concern the GPU in use.

// Copies pinned memory on a stream of its own, beside the work that is queued. Later work waits for it; the host does
// not.
at::Tensor upload(const at::Tensor& pinned);

void wait_for_queued_work();
std::int64_t failed_allocations();
void empty_cache();

}  // namespace trainer::gpu
