// Stands in for the driver's libnvidia-ml.so.1. It is compiled against NVIDIA's own nvml.h, so that our declarations
// meet the real ones. GPU 0 drives a display, GPU 1 is idle, and GPU 2 is lost. With NVML_STAND_IN=hang, asking for
// memory never returns.
#include <nvml.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

struct nvmlDevice_st {  // NOLINT(readability-identifier-naming)
  int index;
};

namespace {
nvmlDevice_st devices[] = {{0}, {1}};
}

nvmlReturn_t nvmlInit() { return NVML_SUCCESS; }
const char* nvmlErrorString(nvmlReturn_t) { return "GPU is lost"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return snprintf(text, size, "550.54"), NVML_SUCCESS;
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) { return *version = 12040, NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetCount(unsigned* count) { return *count = 3, NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  if (index == 2) return NVML_ERROR_GPU_IS_LOST;
  return *device = &devices[index], NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* text, unsigned size) {
  return snprintf(text, size, "Stand-in %d", device->index), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* text, unsigned size) {
  return snprintf(text, size, "GPU-%d", device->index), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t, nvmlMemory_t* memory) {
  while (getenv("NVML_STAND_IN") != nullptr) pause();
  memory->total = 24ULL << 30;
  memory->used = 1ULL << 30;
  memory->free = memory->total - memory->used;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t, nvmlUtilization_t* use) {
  use->gpu = 7;
  use->memory = 3;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t, nvmlPciInfo_t* pci) {
  memset(pci, 0, sizeof *pci);
  return strcpy(pci->busId, "00000000:FE:1F.7"), NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetDisplayActive(nvmlDevice_t device, nvmlEnableState_t* active) {
  return *active = device->index == 0 ? NVML_FEATURE_ENABLED : NVML_FEATURE_DISABLED, NVML_SUCCESS;
}
