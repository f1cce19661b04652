#pragma once

#include <cstdint>
#include <optional>
#include <string>

// All that needs CUDA's headers. The build picks gpu_cuda.cpp or gpu_none.cpp.
namespace trainer::gpu {

bool is_built_in();
int count();

// What to do when the GPU that was asked for is not there.
std::string advice();

// These take an index below count().
std::string name(int index);
bool has_bf16(int index);
void use(int index, std::optional<std::int64_t> memory_limit);

void empty_cache();

}  // namespace trainer::gpu
