#include "device/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <malloc.h>
#include <torch/csrc/api/include/torch/version.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include "base/log.h"
#include "device/cpu_memory.h"
#include "device/gpu.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer {
namespace {

int gpu_index(const std::string& device) { return parse_number<int>(device.substr(device.find(':') + 1)).value_or(0); }

std::string cpu_name() {
  const std::string info = read_small_file("/proc/cpuinfo").value_or("");
  for (const auto line : split(info, '\n')) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "unknown";
}

}  // namespace

std::string choose_device(const std::string& requested) {
  if (requested == "cpu") return requested;
  const int count = gpu::count();
  if (requested == "auto" && count == 0) {
    if (gpu::is_built_in())
      log::warn("this is a CUDA build, but it sees no GPU, so it runs on the CPU. {}", gpu::advice());
    return "cpu";
  }
  if (gpu_index(requested) >= count) {
    throw Error(ExitCode::no_gpu, "the device is {}, but {} GPUs are visible. {}", requested, count, gpu::advice());
  }
  return fmt::format("cuda:{}", gpu_index(requested));
}

Precision best_precision(const std::string& device) {
  if (device != "cpu") return gpu::has_bf16(gpu_index(device)) ? Precision::bf16 : Precision::fp16;
  return __builtin_cpu_supports("avx512bf16") ? Precision::bf16 : Precision::fp32;
}

void set_up_compute(const Config& config) {
  // Each step frees and allocates the same large buffers. Kept, they need not be faulted in again.
  ::mallopt(M_MMAP_THRESHOLD, 32 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 512 << 20);

  at::set_num_threads(config.train.threads.value());
  at::globalContext().setDeterministicAlgorithms(true, false);
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  at::globalContext().setBenchmarkCuDNN(false);
  torch::autograd::AnomalyMode::set_enabled(config.debug);
  if (config.device != "cpu") {
    gpu::use(gpu_index(config.device), config.device_memory_limit);
  } else if (config.device_memory_limit) {
    limit_cpu_tensor_memory(*config.device_memory_limit);
  }
}

bool is_out_of_memory(const std::exception& error) {
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) || dynamic_cast<const std::bad_alloc*>(&error)) return true;
  // The CPU allocator, cuBLAS and cuDNN raise plain errors.
  const std::string_view message = error.what();
  return std::ranges::any_of(
      std::array{"can't allocate memory", "ALLOC_FAILED", "unable to find an engine", "out of memory"},
      [&](const char* sign) { return message.find(sign) != std::string_view::npos; });
}

void release_cached_memory() {
  gpu::empty_cache();
  ::malloc_trim(0);
}

Json describe_hardware(const std::string& device) {
  Json hardware{{"cpu", cpu_name()}, {"instructions", at::get_cpu_capability()}};
  if (device != "cpu") hardware["gpu"] = gpu::name(gpu_index(device));
  return hardware;
}

std::string libtorch_version() { return TORCH_VERSION; }

}  // namespace trainer
