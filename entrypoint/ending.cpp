#include "entrypoint/ending.h"

#include "system/exit_code.h"
#include "system/posix.h"

namespace trainer::init {
namespace {

std::string meaning_of(int code) {
  switch (static_cast<ExitCode>(code)) {
    case ExitCode::ok: return " (finished)";
    case ExitCode::usage: return " (bad command line)";
    case ExitCode::bad_data: return " (bad data)";
    case ExitCode::no_gpu: return " (GPU missing or lost)";
    case ExitCode::cannot_continue: return " (cannot continue)";
    case ExitCode::bad_output: return " (output folder not usable)";
    case ExitCode::io_error: return " (transient error)";
    case ExitCode::stopped: return " (stopped on request)";
    case ExitCode::bad_config: return " (bad config)";
  }
  return "";
}

}  // namespace

std::string describe(const Ending& ending, bool uses_exit_codes) {
  if (ending.out_of_memory()) return "ran out of memory: the kernel's OOM killer ended it";
  const std::string how = ending.signal != 0 ? "was killed by " + signal_name(ending.signal)
                                             : "exited with code " + std::to_string(ending.exit_code) +
                                                   (uses_exit_codes ? meaning_of(ending.exit_code) : "");
  return how + (ending.oom_kill_seen ? ", and the kernel's OOM killer had ended another process" : "") +
         (ending.task_limit.empty() ? "" : ", after it could not start a thread: " + ending.task_limit);
}

}  // namespace trainer::init
