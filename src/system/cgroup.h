#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace trainer {

struct MemoryUse {
  std::int64_t used = 0;  // anonymous and shared memory; page cache is left out, since the kernel can drop it
  std::int64_t limit = 0;
};

// This process's control groups, version 1, 2 or a mix. Each value is read when it is asked for.
class Cgroup {
 public:
  // `root` is the folder that stands for "/".
  explicit Cgroup(const std::string& root = "");

  // Of this group and its visible ancestors, the one with the least room left. None if none has a limit.
  std::optional<MemoryUse> memory() const;

  // How many processes the kernel has killed here for lack of memory.
  std::int64_t oom_kills() const;

  // The tightest CPU quota, in CPUs.
  std::optional<double> cpu_quota() const;

  // The tightest limit on processes and threads together, and how many the kernel has refused because of one.
  std::optional<std::int64_t> task_limit() const;
  std::int64_t refused_tasks() const;

 private:
  struct Controller {
    bool v2 = false;
    std::vector<std::string> folders;  // the group's own, then its ancestors'
  };

  static Controller locate(const std::string& root, const std::string& name);

  Controller memory_;
  Controller cpu_;
  Controller pids_;
};

// What could be allocated now without reaching the cgroup's limit or the machine's.
std::int64_t spare_memory(const Cgroup& cgroup);

// The cgroup's limit or the machine's memory, whichever is less.
std::int64_t memory_limit(const Cgroup& cgroup);

// Which limit on processes and threads applies, and how to raise it, as a sentence without its full stop.
std::string describe_task_limit(const Cgroup& cgroup);

}  // namespace trainer
