#include <fcntl.h>
#include <unistd.h>

#include "entrypoint/event_loop.h"
#include "entrypoint/output.h"
#include "system/exit_code.h"
#include "system/posix.h"

namespace trainer::init {
namespace {

// A closed standard descriptor would be the next one that we open, and get our log. The child finds it closed again.
void hold_standard_descriptors() {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/", O_RDONLY | O_CLOEXEC);
  }
}

int fail(const Options& options, ExitCode code, const char* why) {
  say(why);
  write_termination_log(options.termination_log, why);
  return to_int(code);
}

int run(const std::vector<std::string>& arguments) {
  Options options;
  try {
    options = parse_options(arguments, environment_variable);
    if (!options.answer) return run_event_loop(options);
    return to_int(write_all(STDOUT_FILENO, *options.answer) ? ExitCode::ok : ExitCode::io_error);
  } catch (const UsageError& error) {
    return fail(options, ExitCode::usage, error.what());
  } catch (const std::exception& error) {
    return fail(options, ExitCode::io_error, error.what());
  }
}

}  // namespace
}  // namespace trainer::init

int main(int argc, char** argv) {
  using namespace trainer::init;
  hold_standard_descriptors();
  const int code = run({argv + 1, argv + argc});
  flush_log(std::chrono::milliseconds(500));
  ::_exit(code);
}
