#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "base/file_system.h"
#include "system/units.h"

namespace trainer {

// A file of lines that a background thread writes and syncs, so that a slow or full disk holds nobody up.
// Up to 16 MiB wait in memory; lines past that are dropped, with a warning. Any thread may call it.
class AppendLog {
 public:
  // Keeps the first `kept_bytes` of the file and writes after them.
  AppendLog(FileSystem& files, fs::path path, std::size_t kept_bytes);

  void append(std::string_view lines);

  // The lines that a power cut could still lose.
  std::string unsynced() const;

  // Whether all lines became durable in that time.
  bool flush(Duration patience);

 private:
  void write_until_stopped(const std::stop_token& stop);

  FileSystem& files_;
  const fs::path path_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::size_t durable_bytes_;
  std::string waiting_;
  bool dirty_ = true;  // at first too: the file is to be cut to size
  bool hurry_ = false;
  bool dropping_ = false;
  std::jthread writer_;
};

// The whole lines of a file: what a kill cut short is left out. Empty if there is no file.
std::string read_whole_lines(const fs::path& path);

}  // namespace trainer
