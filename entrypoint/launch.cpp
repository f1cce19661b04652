#include "entrypoint/launch.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "entrypoint/terminal.h"
#include "entrypoint/tuning.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer::init {
namespace {

void set_variable(const char* name, const std::string& value) { ::setenv(name, value.c_str(), 1); }

// As systemd does: from descriptor 3 on, with their names in $LISTEN_FDNAMES.
void hand_over(const std::vector<StoredFd>& stored) {
  if (stored.empty()) return;
  const int count = static_cast<int>(stored.size());
  std::vector<int> out_of_the_way;
  std::vector<std::string> names;
  for (const StoredFd& entry : stored) {
    out_of_the_way.push_back(::fcntl(entry.fd.get(), F_DUPFD_CLOEXEC, 3 + count));
    names.push_back(entry.name);
  }
  for (int i = 0; i < count; ++i) ::dup2(out_of_the_way[i], 3 + i);
  set_variable("LISTEN_FDS", std::to_string(count));
  set_variable("LISTEN_FDNAMES", join(names, ":"));
  set_variable("LISTEN_PID", std::to_string(::getpid()));
}

// Opening /dev/stdout checks who owns the pipe or terminal behind it. A container's terminal is ours to give.
void give_standard_streams(const User& user, bool terminal_too) {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    struct stat status{};
    const bool is_pipe = ::fstat(fd, &status) == 0 && S_ISFIFO(status.st_mode);
    if (is_pipe || (terminal_too && ::isatty(fd) == 1)) std::ignore = ::fchown(fd, user.uid, user.gid);
  }
}

[[noreturn]] void become_command(const LaunchSettings& settings, pid_t init, pid_t init_group) {
  const Options& options = settings.options;
  ::setpgid(0, settings.group);
  if (settings.group == 0) lend_terminal(init_group, ::getpid());
  move_to(settings.rank.placement);
  for (const auto& [name, value] : settings.rank.variables) set_variable(name.c_str(), value);
  if (settings.relay != nullptr) {
    ::dup2(settings.relay->child_ends()[0], STDOUT_FILENO);
    ::dup2(settings.relay->child_ends()[1], STDERR_FILENO);
  }
  if (settings.user) give_standard_streams(*settings.user, init == 1);
  if (settings.notify != nullptr) {
    set_variable("NOTIFY_SOCKET", settings.notify->address());
    ::unsetenv("WATCHDOG_PID");  // without it, any descendant may send heartbeats
    if (options.watchdog) set_variable("WATCHDOG_USEC", std::to_string(options.watchdog->count()));
    if (settings.group == 0) hand_over(settings.notify->stored());  // other ranks would only keep them from being freed
  }

  std::vector<std::string> words = options.command;
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  if (!settings.user || become(*settings.user)) {
    // If the init is killed outright, the job should still end in good order, and not live on holding the GPU.
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (::getppid() != init) ::_exit(128 + SIGTERM);
    ::sigprocmask(SIG_SETMASK, &settings.signal_mask, nullptr);
    ::execvp(arguments[0], arguments.data());
  }
  const int error = errno;
  write_all(STDERR_FILENO, "trainer-init: cannot run " + words[0] + ": " + error_text(error) + ".\n");
  ::_exit(error == ENOENT ? 127 : 126);
}

}  // namespace

pid_t launch(const LaunchSettings& settings) {
  const pid_t init = ::getpid();
  const pid_t init_group = ::getpgrp();
  pid_t pid = ::fork();
  // The container runtime's threads count against pids.max for a moment after they have ended.
  for (int tries = 0; pid < 0 && errno == EAGAIN && tries < 20; ++tries) {
    ::usleep(50'000);
    pid = ::fork();
  }
  if (pid == 0) become_command(settings, init, init_group);
  if (pid > 0) ::setpgid(pid, settings.group);  // on both sides, so that the group exists whichever runs first
  return pid;
}

}  // namespace trainer::init
