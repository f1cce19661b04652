#include "cli/commands.h"
#include "cli/print.h"
#include "task/segmentation/metrics.h"

namespace trainer {

void evaluate_command(Process& process, const EvaluateOptions& options, bool json) {
  const Json summary = run_evaluation(options, process.heartbeat());
  print(json ? to_pretty(summary) : format_mask_summary(summary));
}

}  // namespace trainer
