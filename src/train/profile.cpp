#include "train/profile.h"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include "base/log.h"
#include "base/read_file.h"
#include "base/scratch_folder.h"
#include "device/gpu.h"

namespace trainer {
namespace {

namespace profiler = torch::autograd::profiler;

bool try_profiling(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const std::exception& error) {
    log::warn("log.profile_step is not applied: {}", first_line(error));
    return false;
  }
}

void start_profiler(const ComputeConfig& compute) {
  const profiler::ProfilerConfig config(profiler::ProfilerState::KINETO, /*report_input_shapes=*/true,
                                        /*profile_memory=*/true);
  std::set activities{profiler::ActivityType::CPU};
  if (!compute.on_cpu()) activities.insert(profiler::ActivityType::CUDA);
  profiler::prepareProfiler(config, activities);
  profiler::enableProfiler(config, activities);
}

void write_profile(const Run& run) {
  if (!run.config.compute.on_cpu()) gpu::wait_for_queued_work();
  const auto result = profiler::disableProfiler();
  const ScratchFolder scratch;
  const fs::path trace = scratch.path() / "trace.json";
  result->save(trace);
  run.folder().write(run.files, run.folder().profile(), read_file(trace));
  log::info("the step's profile is in {}", run.folder().profile());
}

}  // namespace

Json profile_step(const Run& run, const std::function<Json()>& step) {
  if (!try_profiling([&] { start_profiler(run.config.compute); })) return step();
  Json line;
  try {
    RECORD_USER_SCOPE("step");
    line = step();
  } catch (...) {
    profiler::disableProfiler();
    throw;
  }
  try_profiling([&] { write_profile(run); });
  return line;
}

}  // namespace trainer
