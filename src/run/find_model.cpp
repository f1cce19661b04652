#include "run/find_model.h"

#include <ranges>

#include "base/file_system.h"
#include "checkpoint/run_folder.h"
#include "config/load.h"
#include "interop/nnunet_model.h"
#include "interop/torch_file.h"

namespace trainer {

namespace {

BadFile no_model(const fs::path& run, const fs::path& name, bool has_best) {
  return {run, "has no {}. Name the output folder of a finished run{}.", name,
          has_best ? ", or pass --best for the best model so far" : ""};
}

fs::path model_in(const fs::path& run, bool best) {
  if (!is_present(run)) throw BadFile(run, "does not exist. Check the path after --run.{}", mount_advice(run));
  if (!fs::is_directory(run)) {
    if (best) throw Error(ExitCode::usage, "--best chooses within a run's folder, but --run names a file.");
    if (!is_torch_file(run)) return run;
    throw BadFile(
        run,
        "is in PyTorch's format, and has no plan. For an nnU-Net model, name the folder that holds its plans.json, "
        "dataset.json and folds.");
  }
  const RunFolder folder{run};
  const fs::path path = best ? folder.best_model() : folder.model();
  if (!is_present(path)) throw no_model(run, path.filename(), is_present(folder.best_model()));
  return path;
}

}  // namespace

std::vector<FoundModel> find_models(const fs::path& run, bool best, Heartbeat& heartbeat) {
  if (!S3Address::is_one(run.native())) {
    if (!is_nnunet_model(run)) return {FoundModel{.model = read_model(model_in(run, best))}};
    std::vector<FoundModel> folds;
    for (const fs::path& checkpoint : nnunet_checkpoints(run, best)) {
      heartbeat.beat();
      folds.emplace_back(read_nnunet_model(checkpoint));
    }
    return folds;
  }
  const S3Address address(run.native(), "--run");
  const RunFolder names;
  const fs::path name = best ? names.best_model() : names.model();
  const auto copy = std::make_shared<const RemoteCopy>(address, RemoteCopy::only({name, names.script()}), heartbeat);
  if (copy->is_run() && !copy->index().contains(name))
    throw no_model(address.text(), name, copy->index().contains(names.best_model()));
  return {FoundModel{.model = read_model(model_in(copy->path(), best)), .download = copy}};
}

ModelFile find_weights(const fs::path& source, std::optional<int> fold, Heartbeat& heartbeat) {
  if (!S3Address::is_one(source.native())) {
    if (is_nnunet_model(source)) return read_nnunet_model(nnunet_checkpoint_for(source, fold));
    return is_torch_file(source) ? read_torch_weights(source) : read_weights(source);
  }
  const auto model_or_checkpoint = [&](const RemoteIndex& index) -> std::vector<std::string> {
    if (index.contains(RunFolder().model())) return {RunFolder().model()};
    for (const auto& [name, file] : std::views::reverse(index)) {
      if (checkpoint_step_of(name)) return {name};
    }
    throw BadFile(source, "holds no model and no checkpoint yet.");
  };
  return read_weights(RemoteCopy(S3Address(source.native(), "init_from"), model_or_checkpoint, heartbeat).path());
}

}  // namespace trainer
