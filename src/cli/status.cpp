#include "report/status.h"

#include "cli/commands.h"
#include "cli/print.h"
#include "report/current_run.h"
#include "report/status_text.h"

namespace trainer {

void status_command(Process& process, const StatusOptions& options) {
  const auto folder = options.folder.empty() ? current_run() : RunFolder{options.folder};
  if (!folder && options.health) return print("no run has its output here\n");
  if (!folder) throw Error(ExitCode::usage, "name the run's output folder: trainer status DIR.");
  // Docker reserves all codes but 0 and 1.
  constexpr auto unhealthy = static_cast<ExitCode>(1);
  try {
    const std::string& place = folder->root.native();
    const Json status =
        S3Address::is_one(place)
            ? read_status(RemoteCopy(S3Address(place, "DIR"), RemoteCopy::only(status_files()), process.heartbeat()))
            : read_status(*folder);
    print(options.json ? to_pretty(status) : format_status(status));
    const bool well = status["state"] == "preparing" || status["state"] == "training" || status["state"] == "finished";
    if (options.health && !well) process.exit(unhealthy, "");
  } catch (const Error& error) {
    process.exit(options.health ? unhealthy : error.code(), error.what());
  }
}

}  // namespace trainer
