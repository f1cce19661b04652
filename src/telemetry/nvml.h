#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// NVIDIA's management library, which comes with the driver and is opened on first use. Unlike CUDA it takes no GPU
// memory, and it sees the GPUs that CUDA_VISIBLE_DEVICES hides. On a faulty GPU any call can block for good.
namespace trainer::nvml {

struct Driver {
  std::string failure;  // why there is none; if empty, the rest is set
  std::string version;
  int cuda = 0;  // the newest that it supports: 12010 is 12.1
};

struct Gpu {
  std::string uuid;
  std::string name;
  std::string bus_id;
  int capability = 0;  // 90 is 9.0
  bool has_display = false;
  bool is_lost = false;
  std::int64_t memory = 0;
  std::int64_t free_memory = 0;
  std::optional<int> busy_percent;
};

Driver driver();
std::vector<Gpu> gpus();

// Returns why not, if it could not. A lock outlives the process.
std::optional<std::string> lock_clock(const std::string& uuid, int megahertz);
void unlock_clock(const std::string& uuid);

}  // namespace trainer::nvml
