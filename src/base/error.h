#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "system/exit_code.h"

namespace trainer {

namespace fs = std::filesystem;

// A failure whose message is meant for the user: the file, the cause and the fix. It carries the exit code.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  Error(ExitCode code, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), code_(code) {}

  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

// A failed system call. Unlike damaged contents, it may be transient.
class IoError : public Error {
 public:
  // Reads "PATH: cannot ACTION: CAUSE."
  IoError(const fs::path& path, std::string_view action, int error_number);

  // One that another process met.
  IoError(std::string_view message, int error_number)
      : Error(ExitCode::io_error, "{}", message), error_number_(error_number) {}

  int error_number() const { return error_number_; }
  bool is_full_disk() const { return error_number_ == ENOSPC || error_number_ == EDQUOT; }
  bool is_bad_name() const { return error_number_ == ENAMETOOLONG || error_number_ == EILSEQ; }
  const char* remedy() const { return is_full_disk() ? "free some space" : "fix the storage"; }

 private:
  int error_number_;
};

// A file that was read in full, but whose contents are not what they must be.
class BadFile : public Error {
 public:
  template <class... Args>
  BadFile(const fs::path& path, fmt::format_string<Args...> format, Args&&... args)
      : Error(ExitCode::bad_data, "{}: {}", path.string(), fmt::format(format, std::forward<Args>(args)...)) {}
};

// For a thread or a process that the kernel refused to start. It names the limit.
Error out_of_threads();

// A library's message without the stack trace that may follow it.
std::string first_line(const std::exception& error);

// Refuses a stored file from a later release. That is no damage, so it is no BadFile: nothing falls back or rebuilds.
void require_known_format(const fs::path& path, int found, int newest_known);

}  // namespace trainer

template <>
struct fmt::formatter<std::filesystem::path> : fmt::formatter<std::string_view> {
  auto format(const std::filesystem::path& path, fmt::format_context& context) const {
    return fmt::formatter<std::string_view>::format(path.native(), context);
  }
};
