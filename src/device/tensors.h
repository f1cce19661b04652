#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

#include "base/safetensors.h"

// Between LibTorch's tensors and the plain bytes that the rest of the program handles.
namespace trainer {

using NamedTensors = std::map<std::string, at::Tensor>;

// Whether we use our own operators there. A GPU uses LibTorch's, and so does a CPU without `train.fuse`.
bool uses_cpu_kernels(at::Device device);

// A CPU tensor over memory that must outlive it and must not be written through it.
at::Tensor borrow(const void* data, at::IntArrayRef shape, at::ScalarType type);

// A stack of CPU tensors on `device`, or a copy of one. Neither waits for a GPU, and the sources may go at once.
at::Tensor stack_on(at::Device device, const std::vector<at::Tensor>& tensors);
at::Tensor upload(const at::Tensor& tensor, at::Device device);

// A copy, on the CPU.
at::Tensor to_tensor(const TensorView& view);

// Adds tensors to `set`. The views are of the tensors themselves if they are on the CPU; pinned copies of any
// others are kept alive in `copies`.
void add_views(TensorSet& set, std::string_view prefix, const NamedTensors& tensors, std::vector<at::Tensor>& copies);

// Fills every tensor from `set`. If one is missing or has another shape, it changes nothing, and throws BadFile with
// the first differences.
void copy_from(const TensorSet& set, std::string_view prefix, const NamedTensors& tensors, const fs::path& source);

}  // namespace trainer
