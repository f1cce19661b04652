#include "cli/commands.h"
#include "cli/describe.h"
#include "cli/set_up.h"
#include "cli/stored_run.h"
#include "config/load.h"

namespace trainer {

// It writes nothing, so it can run beside the run that it checks.
void check_command(Process& process, const ConfigOptions& options) {
  const Config requested = load_config(options.file, options.assignments);
  const RunFolder folder{requested.output};
  const std::optional<Manifest> stored = find_run(folder);
  const bool continues = stored && has_trained(folder);
  Config config = continues ? config_to_continue(requested, *stored) : requested;
  resolve_for_machine(config, requested.device);
  check_folder(config.output, "output");
  check_folder(config.data.cache.value(), "data.cache");

  CheckedRun run;
  if (continues) {
    run = check_stored_run(*stored, config, Journal(real_file_system(), folder.journal()), "", process.heartbeat());
    report_faults(run.cases, config.data.on_bad_case);
  } else {
    run = check_new_run(requested, config, process.heartbeat());
  }
  print(fmt::format("Ready to {}: {}\n", continues ? "resume" : "start", describe(run.manifest)));
}

}  // namespace trainer
