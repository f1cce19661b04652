#include <cstdlib>
#include <mutex>

#include "base/log.h"
#include "base/requests.h"
#include "base/scratch_folder.h"
#include "cli/command_line.h"
#include "dataset/decoding/decoders.h"
#include "device/device.h"
#include "distributed/nccl_interface.h"
#include "formats/libraries.h"
#include "system/posix.h"
#include "telemetry/activity.h"
#include "telemetry/crash_report.h"

namespace trainer {
namespace {

// LibTorch's initialisers take a good part of a second, and a stop request during them must give a stop's exit code.
[[gnu::used, gnu::section(".preinit_array")]] void (*const before_libraries)() = install_request_handlers;

void exit_if_gpu_error(Process& process, const std::exception& error) {
  if (const auto cause = explain_gpu_error(error))
    process.exit(cause->code(), fmt::format("{} failed: {}", process.heartbeat().phase(), cause->what()));
}

// Once a GPU has failed, even freeing a tensor throws, as does NCCL's watchdog thread. Both end in std::terminate().
void report_gpu_errors_at_terminate(Process& own) {
  static Process& process = own;
  static const std::terminate_handler usual = std::set_terminate([] {
    static std::recursive_mutex first_only;
    first_only.lock();
    try {
      if (std::current_exception()) throw;
    } catch (const std::exception& error) {
      exit_if_gpu_error(process, error);
    }
    usual();
  });
}

Process& start_process() {
  try {
    return *new Process();
  } catch (const std::system_error&) {
    const Error cause = out_of_threads();
    log::write(log::Level::error, cause.what());
    ::_exit(to_int(cause.code()));
  }
}

}  // namespace
}  // namespace trainer

int main(int argc, char** argv) {
  using namespace trainer;
  install_crash_report();
  quiet_image_libraries();
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments == std::vector<std::string>{decoder_command}) serve_as_decoder();
  ::setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  // On an error, end the process at once. torchrun's setting aborts the all-reduce first, and half of one could be
  // saved.
  ::setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "3", 1);
  ::setenv("TORCH_NCCL_ENABLE_MONITORING", "0", 0);  // it would take a paused container for a hang
  reserve_nccl_interface();

  Process& process = start_process();
  report_gpu_errors_at_terminate(process);
  try {
    remove_abandoned_scratch();
    run_command_line(process, arguments);
    process.exit(ExitCode::ok, "");
  } catch (const Error& error) {
    process.exit(error.code(), error.what());
  } catch (const std::exception& error) {
    const auto* failed_call = dynamic_cast<const std::system_error*>(&error);
    if (failed_call != nullptr && failed_call->code() == std::errc::resource_unavailable_try_again) {
      const Error cause = out_of_threads();
      process.exit(cause.code(), cause.what());
    }
    if (is_out_of_memory(error)) {
      process.exit(ExitCode::cannot_continue,
                   fmt::format("{} does not fit in memory: {}. Allow more memory, or use a smaller model.",
                               process.heartbeat().phase(), first_line(error)));
    }
    exit_if_gpu_error(process, error);
    process.exit(ExitCode::io_error, fmt::format("{} failed: {}", process.heartbeat().phase(), error.what()));
  }
}
