#pragma once

#include <csignal>
#include <optional>

#include "entrypoint/notify_socket.h"
#include "entrypoint/options.h"
#include "entrypoint/output.h"
#include "entrypoint/ranks.h"

namespace trainer::init {

struct LaunchSettings {
  const Options& options;
  const sigset_t& signal_mask;  // the one that the init was started with
  std::optional<User> user;
  const NotifySocket* notify;
  const OutputRelay* relay;
  const RankSetup& rank;
  pid_t group;  // that of the first main process, or 0 if this is it
};

// Starts the command in a process group apart from ours. One that cannot be run exits 127 or 126, as in a shell.
// Returns -1, with errno, if there can be no new process.
pid_t launch(const LaunchSettings& settings);

}  // namespace trainer::init
