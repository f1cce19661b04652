#pragma once

namespace trainer {

// The exit codes of both programs. Outside scripts depend on the numbers, which follow sysexits.h.
enum class ExitCode : int {
  ok = 0,
  usage = 64,
  bad_data = 65,
  no_gpu = 69,
  cannot_continue = 70,  // diverged, cannot fit in memory, or restarts make no progress
  bad_output = 73,       // not writable, or in use by another run
  io_error = 74,
  stopped = 75,
  bad_config = 78,
};

constexpr int to_int(ExitCode code) { return static_cast<int>(code); }

// Whether starting the same command again, here, would end the same way.
constexpr bool is_final(int code) {
  using enum ExitCode;
  return code == to_int(ok) || code == to_int(usage) || code == to_int(bad_data) || code == to_int(no_gpu) ||
         code == to_int(cannot_continue) || code == to_int(bad_output) || code == to_int(bad_config);
}

}  // namespace trainer
