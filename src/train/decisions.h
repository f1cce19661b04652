#pragma once

#include "train/run.h"

// What the guards and the user decide about a run. Each decision goes to the journal, the events and the log.
namespace trainer {

// Records what the user has changed, from `step` on: more steps, another micro-batch, repaired files.
void adopt_changes(const Run& run, std::int64_t step);

// Throws Error with ExitCode::bad_data if that would pass guards.quarantine_fraction.
void quarantine(const Run& run, std::size_t case_index, std::int64_t step, const std::string& cause);

void shrink_micro_batch(const Run& run, std::int64_t step, int size, const std::string& cause);

// `reason` is not_finite or out_of_memory.
void skip_step(const Run& run, std::int64_t step, const char* reason, const std::vector<std::string>& cases);

// After too many steps up to `step` that were not finite: rolls back, with different samples, to the last scheduled
// checkpoint before them. Throws Error with ExitCode::cannot_continue if that was tried already.
void roll_back(const Run& run, std::int64_t step);

// From the step after `step` on, the schedule has this many steps in all.
void reschedule(const Run& run, std::int64_t step, std::int64_t steps);

// `step` becomes the last. `reason` is a key of the config, or "request".
void end_at(const Run& run, std::int64_t step, const std::string& reason);

// Of all ranks together.
int micro_batch_at(const Run& run, std::int64_t step);

}  // namespace trainer
