#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "system/notify.h"

namespace trainer::init {

// How the main process exited.
struct Ending {
  int exit_code = 0;  // if no signal ended it
  int signal = 0;
  bool oom_kill_seen = false;  // the cgroup's count rose while it ran
  bool killed_by_init = false;
  std::string task_limit = {};      // its description, if a thread or a process was refused while it ran
  std::int64_t peak_memory = 0;     // of the largest process
  std::optional<int> rank = {};     // if there are several here
  std::optional<Peers> peers = {};  // if it exited 74, and blamed other nodes

  int shell_code() const { return signal != 0 ? 128 + signal : exit_code; }

  // A shell in between reports its child's SIGKILL as 137.
  bool out_of_memory() const { return oom_kill_seen && !killed_by_init && shell_code() == 137; }
};

// "exited with code 3", "was killed by SIGSEGV". With `uses_exit_codes`, a code comes with its meaning.
std::string describe(const Ending& ending, bool uses_exit_codes);

}  // namespace trainer::init
