#include "base/log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <string>

#include "system/posix.h"
#include "system/records.h"

namespace trainer::log {
namespace {

constexpr std::string_view erase_line = "\r\033[K";

// Standard error, with a last line that messages scroll past.
struct Console {
  std::mutex mutex;
  std::string status_line;
  std::atomic<int> rank = 0;
  std::atomic<const std::function<void(std::string_view)>*> copy = nullptr;
};

Console& console() {
  static auto* const instance = new Console;  // never destroyed: threads may log while the process exits
  return *instance;
}

std::string format_line(Level level, std::string_view message, int rank) {
  const std::string_view name = level == Level::info ? "info" : level == Level::warning ? "warning" : "error";
  if (logs_as_json()) return json_log_line("trainer", name, message, rank > 0 ? std::optional(rank) : std::nullopt);
  const std::string time = format_time();
  return fmt::format("{} {} {}{}{}\n", time.substr(0, 10), time.substr(11, 8),
                     rank > 0 ? fmt::format("rank {}: ", rank) : "",
                     level == Level::info ? "" : fmt::format("{}: ", name), message);
}

thread_local int silences = 0;

}  // namespace

Silence::Silence() { ++silences; }
Silence::~Silence() { --silences; }

void write(Level level, std::string_view message) {
  if (silences > 0) return;
  Console& out = console();
  if (out.rank > 0 && level == Level::info) return;
  const std::string line = format_line(level, message, out.rank);
  if (const auto* copy = out.copy.load()) (*copy)(line);
  const std::scoped_lock lock(out.mutex);
  write_all(STDERR_FILENO, fmt::format("{}{}{}", out.status_line.empty() ? "" : erase_line, line, out.status_line));
}

void copy_to(std::function<void(std::string_view line)> copy) {
  console().copy = new std::function<void(std::string_view)>(std::move(copy));
}

void speak_as_follower(int rank) { console().rank = rank; }

int terminal_columns() {
  winsize size{};
  if (console().rank > 0 || logs_as_json()) return 0;
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || environment_variable("TERM") == "dumb") return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

void set_status_line(std::string_view line) {
  Console& out = console();
  const std::scoped_lock lock(out.mutex);
  if (line == out.status_line) return;
  out.status_line = line;
  write_all(STDERR_FILENO, fmt::format("{}{}", erase_line, line));
}

}  // namespace trainer::log
