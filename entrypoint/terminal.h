#pragma once

#include <sys/types.h>

// The child runs in a process group of its own, so the terminal on standard input, if any, is lent to that group.
// SIGTTOU must be blocked.
namespace trainer::init {

bool has_terminal();

// Whether `group` is in the terminal's foreground.
bool holds_terminal(pid_t group);

// Moves the foreground to `to`, if `from` has it.
void pass_terminal(pid_t from, pid_t to);

// Ctrl-Z stopped the child's group. If a shell can continue us, stop too, so that it gets its prompt back. Otherwise
// nobody could ever continue the child, so that is done now.
void follow_suspension(pid_t child_group, int signal);

}  // namespace trainer::init
