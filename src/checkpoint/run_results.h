#pragma once

#include <optional>

#include "checkpoint/manifest.h"
#include "checkpoint/model_file.h"
#include "checkpoint/run_folder.h"

// Which weights and metrics are a run's. An extended run keeps its earlier model and summary until it ends again, so
// that a file is there does not make it the run's result. Calls take no lock, and throw Error.
namespace trainer {

// Until a run has left a trace of a step, its config and data are free to change.
bool has_trained(const RunFolder& folder);

// The run's model if it belongs to the present schedule, and otherwise its newest checkpoint, with `is_transient` set.
// A folder without a manifest, such as an export, gives its model. `name` is what the user called the folder.
ModelFile weights_of_run(const RunFolder& folder, const fs::path& name);

// Whether the folder has a model, and that belongs to the present schedule.
bool has_present_model(const RunFolder& folder);

// The summary of the last validation, if it belongs to the present schedule.
std::optional<Json> present_summary(const RunFolder& folder);

// The summary of a run that has finished `steps` steps or was ended before them, if its model is intact too.
std::optional<Json> finished_summary(const RunFolder& folder, const Manifest& manifest, std::int64_t steps);

constexpr int cross_validation_format = 1;
int count_stored_folds(const CrossValidationFolder& folder);

// The summary of a cross-validation, if every fold still has the results that it was made from.
std::optional<Json> present_summary(const CrossValidationFolder& folder);

}  // namespace trainer
