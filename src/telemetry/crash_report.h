#pragma once

namespace trainer {

// On SIGSEGV, SIGABRT and similar signals, logs the activities and a stack trace, then dies of the same signal.
void install_crash_report();

}  // namespace trainer
