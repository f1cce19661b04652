#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cache/case_store.h"
#include "dataset/check.h"

namespace trainer {

// Tells a dataset that has gone away, as with a lost mount, from a case that has gone bad. It keeps the names of a few
// images and labels of each dataset: if all of either kind are missing, no single case is to blame.
class OutageWatch {
 public:
  // It watches the cases that have no fault, unless their files have never been seen.
  explicit OutageWatch(const std::vector<CheckedCase>& cases);

  // Calls `read`. If that throws BadCase during an outage, it waits for the dataset, for as long as the current phase's
  // deadline allows, and calls it again. Any thread may call it.
  template <class Read>
  auto outlast(const Read& read) const {
    while (true) {
      try {
        return read();
      } catch (const BadCase&) {
        if (!wait_if_away()) throw;
      }
    }
  }

 private:
  bool wait_if_away() const;

  std::vector<std::vector<std::string>> witnesses_;
};

// Returns once `find_missing` gives no path, and whether it had to wait. Throws Stopped.
bool wait_for_dataset(const std::function<std::optional<fs::path>()>& find_missing);

}  // namespace trainer
