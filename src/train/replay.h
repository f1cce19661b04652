#pragma once

#include <map>
#include <optional>

#include "checkpoint/checkpoint.h"
#include "train/run.h"

namespace trainer {

// What a run has stored about the steps that are to be replayed.
struct Record {
  std::optional<Checkpoint> start;  // none for the initial weights
  std::int64_t first_step = 0;      // that checkpoint's
  std::int64_t last_step = 0;
  std::map<std::int64_t, Json> metrics = {};

  // By step: where a digest of the weights is stored, and the digest.
  std::multimap<std::int64_t, std::pair<std::string, std::string>> digests = {};
};

struct Difference {
  std::int64_t step = 0;
  std::string what;
};

// Takes those steps again, and stores nothing. Returns the first difference from the record. Throws Error and Stopped.
std::optional<Difference> replay(const Run& run, const Record& record);

}  // namespace trainer
