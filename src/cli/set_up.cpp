#include "cli/set_up.h"

#include <algorithm>
#include <cstdlib>

#include "checkpoint/run_folder.h"
#include "device/device.h"
#include "formats/libraries.h"
#include "system/posix.h"
#include "system/text.h"
#include "system/topology.h"

namespace trainer {

void resolve_for_machine(Config& config) {
  if (config.debug) ::setenv("CUDA_LAUNCH_BLOCKING", "1", 0);  // CUDA reads it as it starts, which is next
  config.device = choose_device(config.device);
  const bool on_cpu = config.device == "cpu";
  const int cpus = usable_cpu_count(Cgroup());
  const int threads = parse_number<int>(environment_variable("OMP_NUM_THREADS").value_or("")).value_or(cpus);
  config.train.precision = config.train.precision.value_or(best_precision(config.device));
  config.train.threads = config.train.threads.value_or(std::clamp(threads, 1, on_cpu ? 1024 : 4));
  config.data.workers = config.data.workers.value_or(std::clamp(on_cpu ? cpus / 4 : cpus - 1, 1, 12));
  config.data.cache = config.data.cache.value_or(RunFolder{config.output}.default_cache());
}

Json program_versions() {
  Json versions{{"trainer", TRAINER_VERSION}, {"flavor", TRAINER_FLAVOR}, {"libtorch", libtorch_version()}};
  versions.update(image_library_versions());
  return versions;
}

}  // namespace trainer
