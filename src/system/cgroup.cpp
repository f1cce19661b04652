#include "system/cgroup.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "system/posix.h"
#include "system/text.h"

namespace trainer {
namespace {

// Version 1 has no word for "unlimited", only a number near 2^63.
constexpr std::int64_t v1_unlimited = std::int64_t{1} << 60;

std::optional<std::int64_t> read_number(const std::string& path) {
  return parse_number<std::int64_t>(trim(read_small_file(path).value_or("")));
}

// The number after `key` in lines of "key value".
std::optional<std::int64_t> field(std::string_view text, std::string_view key) {
  for (const auto line : split(text, '\n')) {
    const auto words = split(line, ' ');
    if (words.size() >= 2 && words[0] == key) return parse_number<std::int64_t>(words[1]);
  }
  return std::nullopt;
}

bool lists(std::string_view comma_separated, std::string_view name) {
  return std::ranges::count(split(comma_separated, ','), name) > 0;
}

}  // namespace

Cgroup::Cgroup(const std::string& root)
    : memory_(locate(root, "memory")), cpu_(locate(root, "cpu")), pids_(locate(root, "pids")) {}

Cgroup::Controller Cgroup::locate(const std::string& root, const std::string& name) {
  // Lines are "id:controllers:path". A hybrid host has a version 2 line too, but version 1 holds the controller.
  Controller controller;
  std::string path;
  const std::string groups = read_small_file(root + "/proc/self/cgroup").value_or("");
  for (const auto line : split(groups, '\n')) {
    const auto first = line.find(':');
    const auto second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const auto names = line.substr(first + 1, second - first - 1);
    if (lists(names, name) || (names.empty() && path.empty())) {
      path = line.substr(second + 1);
      controller.v2 = names.empty();
    }
  }

  // Lines are "id parent device root mount-point options... - type source super-options".
  const std::string mounts = read_small_file(root + "/proc/self/mountinfo").value_or("");
  for (const auto line : split(mounts, '\n')) {
    const auto words = split(line, ' ');
    if (words.size() < 10 || path.empty()) continue;
    const auto type = words[words.size() - 3];
    if (controller.v2 ? type != "cgroup2" : type != "cgroup" || !lists(words.back(), name)) continue;

    // A container's mount starts at its own group, or above it.
    const auto mount_root = words[3] == "/" ? std::string_view() : words[3];
    const bool below_mount = (path + "/").starts_with(std::string(mount_root) + "/") && !path.starts_with("/..");
    const std::string relative = below_mount ? path.substr(mount_root.size()) : "";
    controller.folders = {root + std::string(words[4])};
    for (const auto part : split(relative, '/')) {
      controller.folders.push_back(controller.folders.back() + "/" + std::string(part));
    }
    std::ranges::reverse(controller.folders);
    break;
  }
  return controller;
}

std::optional<MemoryUse> Cgroup::memory() const {
  std::optional<MemoryUse> tightest;
  for (const auto& folder : memory_.folders) {
    const auto limit = read_number(folder + (memory_.v2 ? "/memory.max" : "/memory.limit_in_bytes"));
    if (!limit || *limit >= v1_unlimited) continue;
    const std::string stat = read_small_file(folder + "/memory.stat").value_or("");
    const auto used = field(stat, memory_.v2 ? "anon" : "total_rss").value_or(0) +
                      field(stat, memory_.v2 ? "shmem" : "total_shmem").value_or(0);
    if (!tightest || *limit - used < tightest->limit - tightest->used) tightest = {.used = used, .limit = *limit};
  }
  return tightest;
}

std::int64_t Cgroup::oom_kills() const {
  if (memory_.folders.empty()) return 0;
  const auto events = read_small_file(memory_.folders[0] + (memory_.v2 ? "/memory.events" : "/memory.oom_control"));
  return field(events.value_or(""), "oom_kill").value_or(0);
}

std::optional<double> Cgroup::cpu_quota() const {
  std::optional<double> tightest;
  for (const auto& folder : cpu_.folders) {
    std::optional<std::int64_t> quota;
    std::optional<std::int64_t> period;
    if (cpu_.v2) {
      const std::string text = read_small_file(folder + "/cpu.max").value_or("");
      if (const auto words = split(trim(text), ' '); words.size() == 2) {
        quota = parse_number<std::int64_t>(words[0]);
        period = parse_number<std::int64_t>(words[1]);
      }
    } else {
      quota = read_number(folder + "/cpu.cfs_quota_us");
      period = read_number(folder + "/cpu.cfs_period_us");
    }
    if (!quota || !period || *quota <= 0 || *period <= 0) continue;
    const double cpus = static_cast<double>(*quota) / static_cast<double>(*period);
    tightest = std::min(cpus, tightest.value_or(cpus));
  }
  return tightest;
}

std::optional<std::int64_t> Cgroup::task_limit() const {
  std::optional<std::int64_t> tightest;
  for (const auto& folder : pids_.folders) {
    if (const auto limit = read_number(folder + "/pids.max")) tightest = std::min(*limit, tightest.value_or(*limit));
  }
  return tightest;
}

std::int64_t Cgroup::refused_tasks() const {
  if (pids_.folders.empty()) return 0;
  return field(read_small_file(pids_.folders[0] + "/pids.events").value_or(""), "max").value_or(0);
}

std::string describe_task_limit(const Cgroup& cgroup) {
  rlimit user{};
  ::getrlimit(RLIMIT_NPROC, &user);
  const auto limit = cgroup.task_limit();
  if (limit && (cgroup.refused_tasks() > 0 || std::cmp_less(*limit, user.rlim_cur))) {
    return "the cgroup's pids.max allows " + std::to_string(*limit) +
           " processes and threads. Raise docker run --pids-limit, or the kubelet's podPidsLimit";
  }
  if (user.rlim_cur == RLIM_INFINITY) return "the machine has no memory or process id left for one. End other programs";
  return "this user may have " + std::to_string(user.rlim_cur) + " processes and threads. Raise ulimit -u";
}

std::int64_t memory_limit(const Cgroup& cgroup) {
  const auto kib = field(read_small_file("/proc/meminfo").value_or(""), "MemTotal:");
  const auto use = cgroup.memory();
  return std::min(kib ? *kib * 1024 : v1_unlimited, use ? use->limit : v1_unlimited);
}

std::int64_t spare_memory(const Cgroup& cgroup) {
  const auto kib = field(read_small_file("/proc/meminfo").value_or(""), "MemAvailable:");
  const std::int64_t machine = kib ? *kib * 1024 : v1_unlimited;
  const auto use = cgroup.memory();
  return use ? std::clamp<std::int64_t>(use->limit - use->used, 0, machine) : machine;
}

}  // namespace trainer
