#include "telemetry/bounded_log.h"

#include <spdlog/async.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/rotating_file_sink.h>

#include "base/log.h"

namespace trainer {

struct BoundedLog::Writer {
  std::shared_ptr<spdlog::details::thread_pool> thread = std::make_shared<spdlog::details::thread_pool>(1024, 1);
  std::shared_ptr<spdlog::async_logger> logger;
};

BoundedLog::BoundedLog(const fs::path& path, std::int64_t max_size) : writer_(std::make_shared<Writer>()) {
  std::vector<spdlog::sink_ptr> sinks;
  try {
    sinks.push_back(std::make_shared<spdlog::sinks::rotating_file_sink_st>(path, max_size / 2, 1));
  } catch (const spdlog::spdlog_ex& error) {
    log::warn("{}. This process continues without that file.", error.what());
  }
  auto& logger = writer_->logger = std::make_shared<spdlog::async_logger>(
      "", sinks.begin(), sinks.end(), writer_->thread, spdlog::async_overflow_policy::overrun_oldest);
  logger->set_formatter(std::make_unique<spdlog::pattern_formatter>("%v", spdlog::pattern_time_type::utc, ""));
  logger->set_error_handler([](const std::string&) {});  // a full disk is reported by those who need it
  logger->flush_on(spdlog::level::trace);
}

void BoundedLog::append(std::string_view line) const { writer_->logger->info("{}", line); }

void BoundedLog::flush(Duration patience) const {
  constexpr Duration pace = std::chrono::milliseconds(1);
  append("");  // once this has left the queue, all before it is written
  for (; writer_->thread->queue_size() > 0 && patience > Duration::zero(); patience -= pace) {
    std::this_thread::sleep_for(pace);
  }
}

fs::path older_half(const fs::path& path) { return spdlog::sinks::rotating_file_sink_st::calc_filename(path, 1); }

}  // namespace trainer
