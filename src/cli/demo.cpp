#include "base/log.h"
#include "cli/commands.h"
#include "dataset/phantom.h"

namespace trainer {
namespace {

constexpr std::string_view demo_config =
    R"(# Written by `trainer demo`. For your own data, change the path and remove the last two lines.
output: run
data:
  datasets:
    - path: phantoms
model: {features: [8, 16, 32]}
train: {steps: 800, learning_rate: 0.01}
)";

}  // namespace

void demo_command(Process& process, const fs::path& folder, const std::vector<std::string>& assignments) {
  const fs::path config = folder / "demo.yaml";
  if (ranks_from_environment().size > 1) {
    throw Error(ExitCode::usage,
                "the demo runs as a single process. Generate its data with one rank, then train on {} with several.",
                config);
  }
  process.hold(folder);
  if (!is_present(folder / "phantoms" / "dataset.json")) {
    log::info("generating synthetic scans in {}", folder / "phantoms");
    write_phantoms(folder / "phantoms", 30);
  }
  if (!is_present(config)) write_durably(real_file_system(), config, demo_config);
  train_command(process, {.file = config, .assignments = assignments});
}

}  // namespace trainer
