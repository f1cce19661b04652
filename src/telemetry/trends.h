#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace trainer {

// Finds what is going wrong slowly, in the samples taken during training. No system calls.
class Trends {
 public:
  struct Sample {
    double seconds = 0;  // on any clock
    double memory = 0;
    double spare_memory = 0;
    std::optional<double> disk_free;
    double waiting = 0;  // seconds so far, like the next
    double computing = 0;
    double seconds_left = 0;
  };

  struct Warning {
    std::string kind;
    std::string text;  // with the fix
  };

  // Each kind is repeated at most once in as many samples as are kept.
  std::vector<Warning> add(const Sample& sample);

 private:
  std::optional<std::string> memory_growth() const;
  std::optional<std::string> disk_filling() const;
  std::optional<std::string> starvation() const;

  std::deque<Sample> samples_;
  std::int64_t count_ = 0;
  std::map<std::string, std::int64_t> said_at_;
};

}  // namespace trainer
