#pragma once

#include <memory>

#include "checkpoint/initial_weights.h"
#include "checkpoint/model_file.h"
#include "config/settings.h"
#include "inference/predictor.h"
#include "storage/remote_run.h"

// Reading a run's results from its folder, or from its s3:// address. Calls throw Error.
namespace trainer {

struct FoundModel {
  ModelFile model;  // a scripted network lies beside its plan's source
  std::shared_ptr<const RemoteCopy> download = {};
};

// The model that --run and --best name, or one for each fold of a cross-validation or an nnU-Net model. A run gives
// what weights_of_run() says.
std::vector<FoundModel> find_models(const fs::path& run, bool best, Heartbeat& heartbeat);

// As read_weights, for init_from, which takes PyTorch's files too. Of an nnU-Net model, it prefers `fold`.
ModelFile find_weights(const fs::path& source, std::optional<int> fold, Heartbeat& heartbeat);

Predictor load_predictor(const ModelFile& model, const ComputeConfig& compute);

// Those that init_from names. A run that resumes may have a copy of its own.
InitialWeights initial_weights_of(const RunSettings& settings, bool resumes, Heartbeat& heartbeat);

}  // namespace trainer
