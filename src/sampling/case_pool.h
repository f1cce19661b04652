#pragma once

#include <algorithm>
#include <vector>

#include "base/random.h"

namespace trainer {

// Cases to draw from: each as often as its weight says, or each once an epoch.
class CasePool {
 public:
  void add(std::size_t case_index, double weight) {
    cases_.push_back(case_index);
    totals_.push_back(weight + (totals_.empty() ? 0 : totals_.back()));
  }

  // The pool must not be empty.
  std::size_t draw(Key key) const {
    return cases_[std::ranges::lower_bound(totals_, Random(key).uniform() * totals_.back()) - totals_.begin()];
  }

  // The case at `position` of the endless sequence of epochs, each of which `key` shuffles anew.
  std::size_t in_turn(Key key, std::int64_t position) const {
    const std::int64_t count = std::ssize(cases_);
    return cases_[shuffled_place(key.with(position / count), position % count, count)];
  }

 private:
  std::vector<std::size_t> cases_;
  std::vector<double> totals_;
};

}  // namespace trainer
