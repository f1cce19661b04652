#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace trainer {

// While it lives, reports of a hang or a crash name this work: "step 12", "loading Task04/case_7 for step 13".
class Activity {
 public:
  explicit Activity(std::string_view text);
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity();

 private:
  std::size_t slot_;
};

// All activities, separated by "; ". The first form is safe in a signal handler.
std::string_view list_activities(std::span<char> buffer);
std::string list_activities();

}  // namespace trainer
