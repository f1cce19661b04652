#include "entrypoint/terminal.h"

#include <unistd.h>

#include <csignal>

namespace trainer::init {

bool has_terminal() { return ::tcgetpgrp(STDIN_FILENO) >= 0; }

bool holds_terminal(pid_t group) { return group > 0 && ::tcgetpgrp(STDIN_FILENO) == group; }

void pass_terminal(pid_t from, pid_t to) {
  if (holds_terminal(from)) ::tcsetpgrp(STDIN_FILENO, to);
}

void follow_suspension(pid_t child_group, int signal) {
  if (signal == SIGSTOP || ::getpid() == 1 || ::getpgrp() == ::getsid(0)) {
    if (signal == SIGTSTP && holds_terminal(child_group)) ::kill(-child_group, SIGCONT);
    return;
  }
  pass_terminal(child_group, ::getpgrp());
  (void)::raise(SIGSTOP);  // the SIGCONT that ends this is forwarded like any other
}

}  // namespace trainer::init
