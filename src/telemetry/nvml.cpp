#include "telemetry/nvml.h"

#include <dlfcn.h>

#include <array>

namespace trainer::nvml {
namespace {

// As nvml.h has them.
constexpr int success = 0;
constexpr int library_not_found = 12;
constexpr int function_not_found = 13;
constexpr int gpu_is_lost = 15;

struct Memory {
  std::uint64_t total;
  std::uint64_t free;
  std::uint64_t used;
};

struct Utilization {
  unsigned gpu;
  unsigned memory;
};

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  std::array<unsigned, 5> numbers;
  std::array<char, 32> bus_id;
};

void* library() {
  static void* const handle = ::dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  return handle;
}

template <class... Args>
int call(const char* name, Args... args) {
  if (library() == nullptr) return library_not_found;
  const auto function = reinterpret_cast<int (*)(Args...)>(::dlsym(library(), name));
  return function != nullptr ? function(args...) : function_not_found;
}

template <class... Args>
std::string text_from(const char* name, Args... args) {
  std::array<char, 96> text{};
  call(name, args..., text.data(), static_cast<unsigned>(text.size()));
  return text.data();
}

std::string describe(int status) {
  if (library() == nullptr) return "libnvidia-ml.so.1 was not found";
  const auto explain = reinterpret_cast<const char* (*)(int)>(::dlsym(library(), "nvmlErrorString"));
  return explain != nullptr ? explain(status) : "error " + std::to_string(status);
}

int start() {
  static const int status = call("nvmlInit_v2");
  return status;
}

Gpu read_gpu(unsigned index) {
  void* device = nullptr;
  if (const int status = call("nvmlDeviceGetHandleByIndex_v2", index, &device); status != success) {
    return {.name = describe(status), .is_lost = status == gpu_is_lost};
  }
  Memory memory{};
  PciInfo pci{};
  Utilization use{};
  int display = 0;
  int major = 0;
  int minor = 0;
  const bool lost = call("nvmlDeviceGetMemoryInfo", device, &memory) == gpu_is_lost;
  const bool knows_use = call("nvmlDeviceGetUtilizationRates", device, &use) == success;
  call("nvmlDeviceGetPciInfo_v3", device, &pci);
  call("nvmlDeviceGetDisplayActive", device, &display);
  call("nvmlDeviceGetCudaComputeCapability", device, &major, &minor);
  return {.uuid = text_from("nvmlDeviceGetUUID", device),
          .name = text_from("nvmlDeviceGetName", device),
          .bus_id = pci.bus_id.data(),
          .capability = (10 * major) + minor,
          .has_display = display != 0,
          .is_lost = lost,
          .memory = static_cast<std::int64_t>(memory.total),
          .free_memory = static_cast<std::int64_t>(memory.free),
          .busy_percent = knows_use ? std::optional(static_cast<int>(use.gpu)) : std::nullopt};
}

template <class... Args>
int call_on(const std::string& uuid, const char* name, Args... args) {
  void* device = nullptr;
  const int status = start() == success ? call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device) : start();
  return status == success ? call(name, device, args...) : status;
}

}  // namespace

Driver driver() {
  if (start() != success) return {.failure = describe(start())};
  Driver found{.version = text_from("nvmlSystemGetDriverVersion")};
  call("nvmlSystemGetCudaDriverVersion", &found.cuda);
  return found;
}

std::vector<Gpu> gpus() {
  unsigned count = 0;
  if (start() == success) call("nvmlDeviceGetCount_v2", &count);
  std::vector<Gpu> found;
  for (unsigned index = 0; index < count; ++index) found.push_back(read_gpu(index));
  return found;
}

std::optional<std::string> lock_clock(const std::string& uuid, int megahertz) {
  const auto clock = static_cast<unsigned>(megahertz);
  const int status = call_on(uuid, "nvmlDeviceSetGpuLockedClocks", clock, clock);
  return status == success ? std::nullopt : std::optional(describe(status));
}

void unlock_clock(const std::string& uuid) { call_on(uuid, "nvmlDeviceResetGpuLockedClocks"); }

}  // namespace trainer::nvml
