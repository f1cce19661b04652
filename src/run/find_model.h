#pragma once

#include <memory>

#include "checkpoint/model_file.h"
#include "storage/remote_run.h"

// Reading a run's results from its folder, or from its s3:// address. Calls throw Error.
namespace trainer {

struct FoundModel {
  fs::path path;  // a scripted network lies beside it
  std::shared_ptr<const RemoteCopy> download = {};
};

// The model file that --run and --best name.
FoundModel find_model(const fs::path& run, bool best, Heartbeat& heartbeat);

// As read_weights, for init_from.
ModelFile find_weights(const fs::path& source, Heartbeat& heartbeat);

}  // namespace trainer
