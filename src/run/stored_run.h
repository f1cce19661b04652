#pragma once

#include <map>

#include "checkpoint/journal.h"
#include "checkpoint/run_folder.h"
#include "task/task.h"

// Resuming a run that the output folder holds.
namespace trainer {

// A manifest, with its two configs parsed.
struct StoredRun {
  // Throws Error if it needs a later release. `source` is for messages.
  StoredRun(Manifest stored, const fs::path& source);

  Manifest manifest;
  ConfigValues first;    // as the user gave it at the first start
  RequestedConfig last;  // as it was resolved at the latest start
};

// None if the folder holds no run. Throws Error if it holds something else under our file names.
std::optional<StoredRun> find_run(const RunFolder& folder);

// For matching a manifest's cases with those that a dataset lists now. Release 0.2.0 stored U+FFFD for each byte of an
// id that is not UTF-8, so ids are compared in that form, and those that are then equal are matched in their order.
template <class T>
using ByCase = std::multimap<std::pair<int, std::string>, T>;
inline std::pair<int, std::string> case_key(int dataset, const std::string& id) { return {dataset, to_lossy_line(id)}; }

// Until a run has left a trace of a step, its config and data are free to change.
bool has_trained(const RunFolder& folder);

// The summary of a run that has finished `steps` steps, if its results are present and intact.
std::optional<Json> finished_summary(const RunFolder& folder, std::int64_t steps);

// The config to resume with. It has train.steps, and only what depends on the machine can still be `auto`. Throws Error
// for a change that is refused.
RequestedConfig config_to_resume(const RequestedConfig& requested, const StoredRun& stored);

// Lines the data up with the run's, or throws Error with the differences. A bad case is no difference: the cache may
// still hold it, and otherwise it is quarantined when its turn comes. A quarantined one may have new contents.
// Fingerprints are kept in `cache`, unless that is empty.
CheckedRun check_stored_run(const StoredRun& stored, const Config& config, InitialWeights& initial_weights,
                            const Journal& journal, const fs::path& cache, Heartbeat& heartbeat);

// Whether `settings` name other files than the run last read.
bool names_other_files(const RunSettings& settings, const StoredRun& stored);

// Throws Error if the run has a model but no checkpoint to resume from: it would train from step 0, over that model.
void protect_model(const RunFolder& folder, const Journal& journal);

// Logs and records how this start differs from the last.
void report_changes(const StoredRun& before, const CheckedRun& after, Events& events);

}  // namespace trainer
