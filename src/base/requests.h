#pragma once

#include "base/error.h"
#include "system/units.h"

// What signals, and other ranks, ask of the process. Handlers only set flags; the work looks at them between its steps.
namespace trainer {

// Safe to call before any constructor has run.
void install_request_handlers();

// Gives the calling thread a stack for signal handlers. Each thread that computes needs one: oneDNN's AVX2 matrix
// product points the stack pointer at a heap buffer, so a signal's frame would overwrite whatever lies below that.
void use_signal_stack();

// SIGTERM, SIGINT, SIGHUP, or the init's memory guard.
bool stop_signalled();

// For the sake of another rank: the work is to unwind with this error. Only the first request counts.
void request_end(ExitCode code, const std::string& message);

// Either of those.
bool stop_requested();

// The stop came from the memory guard, so a checkpoint must not be copied or staged.
bool memory_is_short();

void request_save();

// True once for each SIGUSR1 or request_save().
bool take_save_request();

// For `trainer finish`: training is to end now, with its validation and its model.
void request_finish();
bool finish_requested();

// Unwinds work that has nothing to save.
class Stopped : public Error {
 public:
  Stopped() : Error(ExitCode::stopped, "stopped on request. Run the same command to resume.") {}
};

void throw_if_stop_requested();

// Sleeps, but throws Stopped as soon as a stop is requested.
void sleep_unless_stopped(Duration duration);

}  // namespace trainer
