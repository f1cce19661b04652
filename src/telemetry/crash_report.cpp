#include "telemetry/crash_report.h"

#include "base/requests.h"

#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "system/posix.h"
#include "telemetry/activity.h"

namespace trainer {
namespace {

void report(int signal) {
  ::alarm(5);  // a log that blocks must not keep a crashed process alive
  std::array<char, 8192> buffer{};
  const std::array<std::string_view, 5> pieces{"error: crashed with SIG", ::sigabbrev_np(signal),
                                               ". In flight: ", list_activities(buffer), ".\nStack trace:\n"};
  for (const auto piece : pieces) write_all(STDERR_FILENO, piece);
  std::array<void*, 64> frames{};
  ::backtrace_symbols_fd(frames.data(), ::backtrace(frames.data(), frames.size()), STDERR_FILENO);
  (void)::raise(signal);
  ::_exit(128 + signal);  // PID 1 outlives the signals that it raises
}

}  // namespace

void install_crash_report() {
  std::array<void*, 1> frame{};
  ::backtrace(frame.data(), 1);  // the first call loads the unwinder, which allocates

  use_signal_stack();  // or an overflow of the main thread's stack could not be reported

  struct sigaction action{};
  action.sa_handler = report;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_ONSTACK | SA_NODEFER);
  for (const int signal : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL}) ::sigaction(signal, &action, nullptr);
}

}  // namespace trainer
