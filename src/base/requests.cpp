#include "base/requests.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>
#include <vector>

#include "system/notify.h"

namespace trainer {
namespace {

constinit std::atomic<bool> stop{false};
constinit std::atomic<bool> short_of_memory{false};
constinit std::atomic<bool> save{false};
constinit std::atomic<bool> finish{false};
constinit std::atomic<const Error*> ending{nullptr};

void on_signal(int signal) {
  if (signal == memory_pressure_signal) short_of_memory = true;
  (signal == SIGUSR1 ? save : stop) = true;
}

}  // namespace

void use_signal_stack() {
  thread_local std::vector<char> memory(1 << 16);
  const stack_t stack{.ss_sp = memory.data(), .ss_flags = 0, .ss_size = memory.size()};
  ::sigaltstack(&stack, nullptr);
}

void install_request_handlers() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  for (const int signal : {SIGTERM, SIGINT, SIGUSR1, memory_pressure_signal}) ::sigaction(signal, &action, nullptr);

  struct sigaction hangup{};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) ::sigaction(SIGHUP, &action, nullptr);  // nohup keeps its meaning

  // A closed log or a file size limit is an error for the write in question, not the end of the run.
  action.sa_handler = SIG_IGN;
  for (const int signal : {SIGPIPE, SIGXFSZ}) ::sigaction(signal, &action, nullptr);
}

bool stop_signalled() { return stop; }

void request_end(ExitCode code, const std::string& message) {
  static const Error first(code, "{}", message);
  ending = &first;
}

bool stop_requested() { return stop || ending != nullptr; }

void request_save() { save = true; }

void request_finish() { finish = true; }

bool finish_requested() { return finish; }

bool memory_is_short() { return short_of_memory; }

bool take_save_request() { return save.exchange(false); }

void throw_if_stop_requested() {
  const Error* error = ending;
  if (stop || (error != nullptr && error->code() == ExitCode::stopped)) throw Stopped();
  if (error != nullptr) throw Error(*error);
}

void sleep_unless_stopped(Duration duration) {
  constexpr Duration slice = std::chrono::milliseconds(20);
  for (; duration > Duration::zero(); duration -= slice) {
    throw_if_stop_requested();
    std::this_thread::sleep_for(std::min(duration, slice));
  }
}

}  // namespace trainer
