#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cache/prepared_case.h"

namespace trainer {

// A case that cannot be used. The message starts with its name and the stage at which it failed.
class BadCase : public Error {
 public:
  BadCase(std::string_view name, std::string_view stage, std::string_view cause)
      : Error(ExitCode::bad_data, "{}, while {}: {}", name, stage, cause) {}
};

// The prepared cases of a run. It keeps no mapping, so its memory does not grow with their size.
// Any thread may call it.
class CaseStore {
 public:
  struct Entry {
    std::string name;  // "Task04_Hippocampus/hippocampus_001"
    fs::path path;
    std::vector<std::string> sources = {};
  };

  // Makes an entry again from its source files; `cause` says what is wrong with it. Throws BadCase if the source is
  // to blame.
  using Rebuild = std::function<void(std::size_t index, const std::string& cause)>;

  CaseStore(std::vector<Entry> entries, Rebuild rebuild);

  // Checks the checksum at first use and whenever the file has changed. Retries a read error, and rebuilds an entry
  // that is missing, damaged or stays unreadable.
  PreparedCase open(std::size_t index);

  // The files that the case was prepared from.
  const std::vector<std::string>& sources(std::size_t index) const { return entries_[index].sources; }

 private:
  struct State {
    std::mutex mutex;
    std::optional<FileStamp> verified;
    std::optional<BadCase> failure;
  };

  // None if the entry is not there.
  std::optional<PreparedCase> read(std::size_t index);

  std::vector<Entry> entries_;
  std::deque<State> states_;
  Rebuild rebuild_;
};

}  // namespace trainer
