#pragma once

#include <sys/types.h>

// The child runs in a process group of its own, so the controlling terminal, if any, has to be lent to that group.
// SIGTTOU must be blocked.
namespace trainer::init {

bool has_terminal();

// Moves the foreground to `to`, if `from` has it.
void pass_terminal(pid_t from, pid_t to);

// The same, but only if the terminal is standard input: a job that a script put in the background must not take
// Ctrl-C away from that script.
void lend_terminal(pid_t from, pid_t to);

// The child's group was stopped by `signal`. If it only wants the terminal that we hold, it gets it. If a shell can
// continue us, we stop too, so that the shell gets its prompt back. Otherwise nobody could undo a Ctrl-Z, so we do.
void follow_suspension(pid_t child_group, int signal);

}  // namespace trainer::init
