#pragma once

#include <fmt/format.h>

#include <functional>
#include <string_view>
#include <utility>

// The log, on standard error. Every line is flushed. Any thread may write.
namespace trainer::log {

enum class Level { info, warning, error };

void write(Level level, std::string_view message);

// From now on, each line also goes to `copy`, which must not block.
void copy_to(std::function<void(std::string_view line)> copy);

// From now on, lines name this rank, and only warnings and errors are written: rank 0 says the rest.
void speak_as_follower(int rank);

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

// While it lasts, nothing is logged from this thread. It is for work that will be repeated.
class Silence {
 public:
  Silence();
  Silence(const Silence&) = delete;
  Silence& operator=(const Silence&) = delete;
  ~Silence();
};

// The terminal's width, or 0 if the log goes elsewhere.
int terminal_columns();

// Keeps `line` below the log on a terminal until the next call. An empty line removes it.
void set_status_line(std::string_view line);

}  // namespace trainer::log
