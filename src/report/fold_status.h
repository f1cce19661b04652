#pragma once

#include "base/json.h"
#include "checkpoint/run_folder.h"

namespace trainer {

// The status of a cross-validation as a whole, in the form of a run's, with each fold's own under "folds". The steps
// are those of all folds. Throws Error.
Json read_fold_status(const CrossValidationFolder& folder);

}  // namespace trainer
