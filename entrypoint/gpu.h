#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "entrypoint/supervisor.h"
#include "system/unique_fd.h"

namespace trainer::init {

struct Gpu {
  std::string index;
  std::string uuid;
  std::string bus_id;
  std::int64_t used_mib = 0;
};

// The rows of nvidia-smi's output that $CUDA_VISIBLE_DEVICES, if it is set, leaves visible, in its order.
std::vector<Gpu> parse_gpus(std::string_view answer, const std::optional<std::string>& visible);

// nvidia-smi is on the PATH, and $CUDA_VISIBLE_DEVICES does not hide all GPUs.
bool may_have_gpu();

// Asks nvidia-smi about the GPUs. A static program cannot load NVML, and NVML can hang for good, so it runs as a child
// that the caller reaps, or gives up on. The first answer is what later ones are compared with.
class GpuWatch {
 public:
  // Returns the child; 0 if there could be none, which is no evidence of anything.
  pid_t ask();

  GpuVerdict on_answer(int wait_status);

  const std::vector<Gpu>& at_start() const { return at_start_; }

 private:
  UniqueFd answer_;
  bool first_ = true;
  std::vector<Gpu> at_start_;
};

}  // namespace trainer::init
