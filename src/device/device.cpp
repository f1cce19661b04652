#include "device/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <malloc.h>
#include <torch/csrc/api/include/torch/version.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include "base/large_memory.h"
#include "device/choice.h"
#include "device/cpu_memory.h"
#include "device/gpu.h"
#include "device/threads.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer {
namespace {

bool fusing = true;

std::string cpu_name() {
  const std::string info = read_small_file("/proc/cpuinfo").value_or("");
  for (const auto line : split(info, '\n')) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "unknown";
}

// The CPU's fast bf16 kernels are oneDNN's, which cuda121's LibTorch lacks, and which ONEDNN_MAX_CPU_ISA can hide.
bool has_fast_bf16() {
  if (!at::hasMKLDNN()) return false;
  c10::Stack answer;
  c10::Dispatcher::singleton().findSchemaOrThrow("mkldnn::_is_mkldnn_bf16_supported", "").callBoxed(answer);
  // oneDNN also says yes at the two levels at which it only emulates bf16, and LibTorch exports no finer question.
  const std::string level = lower_case(
      environment_variable("ONEDNN_MAX_CPU_ISA").value_or(environment_variable("DNNL_MAX_CPU_ISA").value_or("")));
  return answer.at(0).toBool() && __builtin_cpu_supports("avx512bf16") && level != "avx512_core" &&
         level != "avx512_core_vnni";
}

}  // namespace

Precision best_precision(const std::string& device) {
  if (device != "cpu") return gpu::has_bf16(gpu_index(device).value()) ? Precision::bf16 : Precision::fp16;
  return has_fast_bf16() ? Precision::bf16 : Precision::fp32;
}

Precision best_precision_for_winograd(const std::string& device) {
  return device == "cpu" && !__builtin_cpu_supports("amx-bf16") ? Precision::fp32 : best_precision(device);
}

void set_up_compute(const ComputeConfig& compute) {
  // Each step frees and allocates the same large buffers. Kept, they need not be faulted in again.
  ::mallopt(M_MMAP_THRESHOLD, mmap_threshold);
  ::mallopt(M_TRIM_THRESHOLD, 512 << 20);

  fusing = compute.fuse;
  start_compute_threads(compute.threads);
  at::globalContext().setDeterministicAlgorithms(compute.deterministic, false);
  at::globalContext().setDeterministicCuDNN(compute.deterministic);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  at::globalContext().setBenchmarkCuDNN(!compute.deterministic);
  torch::autograd::AnomalyMode::set_enabled(compute.debug);
  if (compute.on_cpu()) {
    manage_cpu_tensor_memory(compute.memory_limit);
  } else {
    gpu::use(gpu_index(compute.device).value(), compute.memory_limit);
  }
}

bool is_fusing() { return fusing; }

std::int64_t failed_allocations(const std::string& device) { return device == "cpu" ? 0 : gpu::failed_allocations(); }

void release_cached_memory() {
  gpu::empty_cache();
  empty_cpu_cache();
  ::malloc_trim(0);
}

Json describe_hardware(const std::string& device, int ranks) {
  Json hardware{{"cpu", cpu_name()}, {"instructions", at::get_cpu_capability()}};
  if (device != "cpu") hardware["gpu"] = gpu::name(gpu_index(device).value());
  if (ranks > 1) hardware["ranks"] = ranks;
  return hardware;
}

std::string libtorch_version() { return TORCH_VERSION; }

}  // namespace trainer
