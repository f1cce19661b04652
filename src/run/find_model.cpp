#include "run/find_model.h"

#include <ranges>

#include "base/log.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/directory.h"
#include "checkpoint/journal.h"
#include "config/load.h"
#include "interop/nnunet_model.h"
#include "interop/torch_file.h"
#include "run/cross_validation.h"
#include "task/task.h"

namespace trainer {
namespace {

// It takes no lock, so the run may remove a checkpoint between its listing and its reading.
std::optional<ModelFile> newest_checkpoint_as_model(const RunFolder& folder) {
  const auto manifest = read_manifest(folder.manifest());
  const CheckpointDirectory directory(no_file_system(), folder.checkpoints());
  for (std::vector<std::int64_t> tried; manifest && tried != directory.steps();) {
    tried = directory.steps();
    for (const std::int64_t step : std::views::reverse(tried)) {
      try {
        const Checkpoint checkpoint = read_checkpoint(directory.file(step));
        if (Journal(no_file_system(), folder.journal()).outdates(checkpoint.label.journal_length, step)) continue;
        log::info("this run has not finished, so its newest checkpoint is used, which is of step {}", step);
        return ModelFile{.plan = manifest->plan,
                         .step = step,
                         .metrics = {},
                         .weights = weights_in(checkpoint.state),
                         .owner = checkpoint.file,
                         .is_transient = true};
      } catch (const Error& error) {
        if (error.code() != ExitCode::bad_data && error.code() != ExitCode::io_error) throw;
        if (is_present(directory.file(step))) log::warn("{} An earlier checkpoint is tried.", error.what());
      }
    }
  }
  return std::nullopt;
}

// `name` is what the user called the folder.
ModelFile model_in_folder(const RunFolder& folder, bool best, const fs::path& name) {
  const fs::path path = best ? folder.best_model() : folder.model();
  if (is_present(path)) return read_model(path);
  if (best)
    throw BadFile(name, "has no {}, since it has not validated yet. Leave out --best for its newest weights.",
                  path.filename());
  if (auto model = newest_checkpoint_as_model(folder)) return std::move(*model);
  throw BadFile(name, "has no {} and no checkpoint. Name the output folder of a run that has saved one.",
                path.filename());
}

ModelFile model_in_file(const fs::path& path, bool best) {
  if (best) throw Error(ExitCode::usage, "--best chooses within a run's folder, but --run names a file.");
  if (!is_torch_file(path)) return read_model(path);
  throw BadFile(path,
                "is in PyTorch's format, and has no plan. For an nnU-Net model, name the folder that holds its "
                "plans.json, dataset.json and folds.");
}

// Each gets the postprocessing that was chosen on the cases of all.
std::vector<FoundModel> models_of_folds(const CrossValidationFolder& folder, bool best, Heartbeat& heartbeat) {
  std::vector<FoundModel> models;
  const int count = count_stored_folds(folder);
  for (int number = 0; number < count; ++number) {
    heartbeat.beat();
    const RunFolder fold = folder.fold(number);
    if (is_present(fold.model())) {
      models.emplace_back(model_in_folder(fold, best, fold.root));
    } else {
      log::warn("{}: has not finished, so it does not join the ensemble", fold.root);
    }
  }
  if (models.empty())
    throw BadFile(folder.root, "has no finished fold. Name a fold's folder for its newest checkpoint.");
  if (std::ssize(models) == count && is_present(folder.summary())) {
    const auto steps = read_json(folder.summary()).value("postprocessing", std::vector<Json>());
    for (FoundModel& found : models) found.model.plan.postprocessing = steps;
  }
  return models;
}

std::shared_ptr<const RemoteCopy> download_model(const S3Address& address, bool best, Heartbeat& heartbeat) {
  const auto choose = [&](const RemoteIndex& index) {
    const RunFolder names;
    std::vector<std::string> wanted{best ? names.best_model() : names.model(), names.script()};
    if (best || index.contains(wanted[0])) return wanted;
    const auto is_checkpoint = [](const auto& entry) { return checkpoint_step_of(entry.first).has_value(); };
    if (const auto newest = std::find_if(index.rbegin(), index.rend(), is_checkpoint); newest != index.rend()) {
      wanted.insert(wanted.end(), {names.manifest(), names.journal(), newest->first});
    }
    return wanted;
  };
  return std::make_shared<const RemoteCopy>(address, choose, heartbeat);
}

}  // namespace

std::vector<FoundModel> find_models(const fs::path& run, bool best, Heartbeat& heartbeat) {
  std::vector<FoundModel> found;
  if (S3Address::is_one(run.native())) {
    const S3Address address(run.native(), "--run");
    const auto copy = download_model(address, best, heartbeat);
    found.emplace_back(
        copy->is_run() ? model_in_folder({copy->path()}, best, address.text()) : model_in_file(copy->path(), best),
        copy);
  } else if (!is_present(run)) {
    throw BadFile(run, "does not exist. Check the path after --run.{}", mount_advice(run));
  } else if (is_nnunet_model(run)) {
    for (const fs::path& checkpoint : nnunet_checkpoints(run, best)) {
      heartbeat.beat();
      found.emplace_back(read_nnunet_model(checkpoint));
    }
  } else if (!fs::is_directory(run)) {
    found.emplace_back(model_in_file(run, best));
  } else if (is_present(CrossValidationFolder{run}.description())) {
    found = models_of_folds({run}, best, heartbeat);
  } else {
    found.emplace_back(model_in_folder({run}, best, run));
  }
  return found;
}

ModelFile find_weights(const fs::path& source, std::optional<int> fold, Heartbeat& heartbeat) {
  if (S3Address::is_one(source.native())) {
    const auto copy = download_model(S3Address(source.native(), "init_from"), /*best=*/false, heartbeat);
    return copy->is_run() ? model_in_folder({copy->path()}, /*best=*/false, source) : read_weights(copy->path());
  }
  if (is_nnunet_model(source)) return read_nnunet_model(nnunet_checkpoint_for(source, fold));
  if (source.extension() != ".safetensors" && is_torch_file(source)) return read_torch_weights(source);
  const bool is_run = fs::is_directory(source) && is_present(RunFolder{source}.manifest());
  return is_run ? model_in_folder({source}, /*best=*/false, source) : read_weights(source);
}

Predictor load_predictor(const ModelFile& model, const ComputeConfig& compute) {
  const Plan& plan = model.plan;
  const auto network = architecture_of(plan).build({.plan = plan,
                                                    .io = task_of(plan).network_io(plan),
                                                    .device = compute.device,
                                                    .file = RunFolder{plan.source.parent_path()}.script()});
  load_weights(*network, model.weights, plan.source);
  return as_predictor(network, compute);
}

InitialWeights initial_weights_of(const RunSettings& settings, bool resumes, Heartbeat& heartbeat) {
  const fs::path copy = RunFolder{settings.output}.initial_weights();
  return InitialWeights(settings.init_from, [=, &heartbeat, fold = settings.data.fold](const fs::path& source) {
    return resumes && is_present(copy) ? read_model(copy) : find_weights(source, fold, heartbeat);
  });
}

}  // namespace trainer
