#include "run/find_model.h"

#include "base/file_system.h"
#include "checkpoint/run_folder.h"
#include "config/load.h"

namespace trainer {

fs::path find_model(const fs::path& run, bool best) {
  if (!is_present(run)) throw BadFile(run, "does not exist. Check the path after --run.{}", mount_advice(run));
  if (!fs::is_directory(run)) {
    if (best) throw Error(ExitCode::usage, "--best chooses within a run's folder, but --run names a file.");
    return run;
  }
  const RunFolder folder{run};
  const fs::path path = best ? folder.best_model() : folder.model();
  if (!is_present(path)) {
    throw BadFile(run, "has no {}. Name the output folder of a finished run{}.", path.filename(),
                  is_present(folder.best_model()) ? ", or pass --best for the best model so far" : "");
  }
  return path;
}

}  // namespace trainer
