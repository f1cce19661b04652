#include "telemetry/append_log.h"

#include "base/log.h"
#include "base/read_file.h"
#include "base/retry.h"

namespace trainer {
namespace {

constexpr std::size_t most_waiting = 16 << 20;
constexpr auto sync_interval = std::chrono::seconds(1);

}  // namespace

AppendLog::AppendLog(FileSystem& files, fs::path path, std::size_t kept_bytes)
    : files_(files),
      path_(std::move(path)),
      durable_bytes_(kept_bytes),
      writer_([this](const std::stop_token& stop) { write_until_stopped(stop); }) {}

void AppendLog::append(std::string_view lines) {
  const std::scoped_lock lock(mutex_);
  const bool was_dropping = std::exchange(dropping_, waiting_.size() > most_waiting);
  if (dropping_) {
    if (!was_dropping)
      log::warn("{}: the disk is not accepting writes, so new lines are dropped until it recovers.", path_);
    return;
  }
  waiting_ += lines;
  dirty_ = true;
  changed_.notify_all();
}

std::string AppendLog::unsynced() const {
  const std::scoped_lock lock(mutex_);
  return waiting_;
}

bool AppendLog::flush(Duration patience) {
  std::unique_lock lock(mutex_);
  hurry_ = true;
  changed_.notify_all();
  return changed_.wait_for(lock, patience, [&] { return !dirty_; });
}

void AppendLog::write_until_stopped(const std::stop_token& stop) {
  // Lines reach the file at once, for readers and against a kill. They are synced at most once a second.
  std::size_t written = 0;  // of waiting_
  bool failing = false;
  Obstacle obstacle;
  auto sync_due = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return dirty_; })) {
    const std::string lines = waiting_.substr(written);
    const std::size_t offset = durable_bytes_ + written;
    const bool sync =
        std::exchange(hurry_, false) || stop.stop_requested() || std::chrono::steady_clock::now() >= sync_due;
    lock.unlock();
    try {
      files_.write_tail(path_, offset, bytes_of(lines), sync ? Sync::yes : Sync::no);
      written += lines.size();
      failing = false;
      obstacle.clear();
    } catch (const IoError& error) {
      failing = true;
      if (!obstacle.set(error.what())) log::warn("{} Its lines are buffered in memory.", error.what());
      written = 0;  // after a failed sync, nothing unsynced can be trusted
    }
    lock.lock();
    if (sync) sync_due = std::chrono::steady_clock::now() + sync_interval;
    if (failing) {
      if (stop.stop_requested()) return;
      changed_.wait_for(lock, stop, std::chrono::milliseconds(250), [] { return false; });
    } else if (sync) {
      durable_bytes_ += written;
      waiting_.erase(0, std::exchange(written, 0));
      dirty_ = !waiting_.empty();
      changed_.notify_all();
    } else {
      changed_.wait_until(lock, stop, sync_due, [&] { return hurry_ || waiting_.size() > written; });
    }
  }
}

std::string read_whole_lines(const fs::path& path) {
  std::string text = retry_read([&] { return is_present(path) ? read_file(path) : std::string(); });
  text.resize(std::min(text.find('\0'), text.size()));  // a power cut can leave zeros where data was unsynced
  text.resize(text.rfind('\n') + 1);
  return text;
}

}  // namespace trainer
