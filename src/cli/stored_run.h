#pragma once

#include "checkpoint/journal.h"
#include "checkpoint/run_folder.h"
#include "cli/new_run.h"
#include "telemetry/events.h"

// Going on with a run that the output folder holds.
namespace trainer {

// Its manifest; none if the folder holds no run. Throws Error if it holds something else under our file names.
std::optional<Manifest> find_run(const RunFolder& folder);

// Until a run has left a trace of a step, its config and data are free to change.
bool has_trained(const RunFolder& folder);

// The config to go on with, not yet resolved for the machine. Throws Error for a change that is refused.
Config config_to_continue(const Config& requested, const Manifest& stored);

// Lines the data up with the run's, or throws Error with the differences. A bad case is no difference: the cache may
// still hold it, and otherwise it is quarantined when its turn comes. A quarantined one may have new contents.
CheckedRun check_stored_run(Manifest stored, const Config& config, const Journal& journal, const fs::path& cache,
                            Heartbeat& heartbeat);

// Whether `config` names other files than the run last read.
bool names_other_files(const Config& config, const Manifest& stored);

// Throws Error if the run has a model but no checkpoint to go on from: it would train from step 0, over that model.
void protect_model(const RunFolder& folder, const Journal& journal);

// Logs and records how this start differs from the last.
void report_changes(const Manifest& before, const Manifest& after, Events& events);

}  // namespace trainer
