#include "entrypoint/terminal.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "system/unique_fd.h"

namespace trainer::init {
namespace {

int terminal() {
  static const UniqueFd fd(::open("/dev/tty", O_RDWR | O_NONBLOCK | O_CLOEXEC));
  return fd ? fd.get() : STDIN_FILENO;
}

bool holds_terminal(pid_t group) { return group > 0 && ::tcgetpgrp(terminal()) == group; }

}  // namespace

bool has_terminal() { return ::tcgetpgrp(terminal()) >= 0; }

void pass_terminal(pid_t from, pid_t to) {
  if (holds_terminal(from)) ::tcsetpgrp(terminal(), to);
}

void lend_terminal(pid_t from, pid_t to) {
  if (::isatty(STDIN_FILENO) == 1) pass_terminal(from, to);
}

void follow_suspension(pid_t child_group, int signal) {
  const pid_t own_group = ::getpgrp();
  if (signal == SIGSTOP) return;
  if (signal != SIGTSTP && holds_terminal(own_group)) {
    pass_terminal(own_group, child_group);
    ::kill(-child_group, SIGCONT);
  } else if (::getpid() == 1 || own_group == ::getsid(0)) {
    if (signal == SIGTSTP) ::kill(-child_group, SIGCONT);
  } else {
    // The rest of a pipeline missed a Ctrl-Z that went to the child. The SIGCONT that ends this is forwarded.
    const bool whole_job = holds_terminal(child_group);
    pass_terminal(child_group, own_group);
    ::kill(whole_job ? 0 : ::getpid(), SIGSTOP);
  }
}

}  // namespace trainer::init
