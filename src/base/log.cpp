#include "base/log.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <memory>
#include <mutex>
#include <string>

#include "system/posix.h"

namespace trainer::log {
namespace {

constexpr std::string_view erase_line = "\r\033[K";

// Standard error, with a last line that messages scroll past.
class ConsoleSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  void set_status_line(std::string_view line) {
    const std::scoped_lock lock(mutex_);
    if (line == status_line_) return;
    status_line_ = line;
    write_all(STDERR_FILENO, fmt::format("{}{}", erase_line, line));
  }

 protected:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    write_all(STDERR_FILENO,
              fmt::format("{}{}{}", status_line_.empty() ? "" : erase_line, fmt::to_string(line), status_line_));
  }

  void flush_() override {}  // nothing is buffered

 private:
  std::string status_line_;
};

struct Console {
  Console() { logger.set_pattern("%Y-%m-%d %H:%M:%S %v", spdlog::pattern_time_type::utc); }

  std::shared_ptr<ConsoleSink> sink = std::make_shared<ConsoleSink>();
  spdlog::logger logger{"trainer", sink};
};

Console& console() {
  static auto* const instance = new Console;  // never destroyed: threads may log while the process exits
  return *instance;
}

}  // namespace

void write(Level level, std::string_view message) {
  switch (level) {
    case Level::info: console().logger.info("{}", message); break;
    case Level::warning: console().logger.warn("warning: {}", message); break;
    case Level::error: console().logger.error("error: {}", message); break;
  }
}

void speak_as_follower(int rank) {
  console().logger.set_pattern(fmt::format("%Y-%m-%d %H:%M:%S rank {}: %v", rank), spdlog::pattern_time_type::utc);
  console().logger.set_level(spdlog::level::warn);
}

int terminal_columns() {
  if (!console().logger.should_log(spdlog::level::info)) return 0;
  winsize size{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || environment_variable("TERM") == "dumb") return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

void set_status_line(std::string_view line) { console().sink->set_status_line(line); }

}  // namespace trainer::log
