#include "system/topology.h"

#include <linux/magic.h>
#include <sched.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "system/posix.h"
#include "system/slurm.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr int max_cpus = 8192;  // the kernel's own limit
using Mask = std::array<cpu_set_t, max_cpus / CPU_SETSIZE>;

}  // namespace

std::optional<CpuSet> parse_cpu_list(std::string_view text) {
  CpuSet cpus;
  for (const auto range : split(trim(text), ',')) {
    const auto dash = range.find('-');
    const auto first = parse_number<int>(range.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : parse_number<int>(range.substr(dash + 1));
    if (!first || !last || *last < *first || *last >= max_cpus) return std::nullopt;
    for (int cpu = *first; cpu <= *last; ++cpu) cpus.insert(cpu);
  }
  if (cpus.empty()) return std::nullopt;
  return cpus;
}

std::string format_cpu_list(const CpuSet& cpus) {
  std::vector<std::string> ranges;
  for (const int first : cpus) {
    if (cpus.contains(first - 1)) continue;
    int last = first;
    while (cpus.contains(last + 1)) ++last;
    ranges.push_back(std::to_string(first) + (last > first ? "-" + std::to_string(last) : ""));
  }
  return join(ranges, ",");
}

CpuSet allowed_cpus(int pid) {
  Mask mask{};
  if (::sched_getaffinity(pid, sizeof mask, mask.data()) != 0) return {0};
  CpuSet cpus;
  for (int cpu = 0; cpu < max_cpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.insert(cpu);
  }
  return cpus;
}

bool pin_to(const CpuSet& cpus) {
  Mask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  return ::sched_setaffinity(0, sizeof mask, mask.data()) == 0;
}

int usable_cpu_count(const Cgroup& cgroup, int siblings) {
  const auto allowed = static_cast<double>(allowed_cpus().size());
  const double shared = siblings > 1 ? static_cast<double>(allowed_cpus(::getppid()).size()) : allowed;
  double share = std::min(shared, cgroup.cpu_quota().value_or(shared));
  if (const auto step = slurm_step(environment_variable); step && step->cpus)
    share = std::min<double>(share, *step->cpus * (siblings > 1 ? step->local_tasks : 1));
  share /= siblings;
  // Rounded down: threads that outrun the quota are throttled together, at every barrier.
  return std::max(1, static_cast<int>(std::floor(std::min(allowed, share))));
}

std::optional<CpuSet> cpus_of_node(int node, const std::string& root) {
  const auto list = read_small_file(root + "/sys/devices/system/node/node" + std::to_string(node) + "/cpulist");
  return parse_cpu_list(list.value_or(""));
}

std::optional<int> node_of_pci_device(std::string_view bus_id, const std::string& root) {
  // sysfs has lower case, and pads the domain to four digits where NVML pads it to eight.
  std::string name = lower_case(bus_id);
  while (name.starts_with('0') && name.find(':') > 4) name.erase(0, 1);
  const auto text = read_small_file(root + "/sys/bus/pci/devices/" + name + "/numa_node");
  const auto node = parse_number<int>(trim(text.value_or("")));
  return node && *node >= 0 ? node : std::nullopt;
}

bool in_container() {
  return ::access("/.dockerenv", F_OK) == 0 || ::access("/run/.containerenv", F_OK) == 0 ||
         environment_variable("KUBERNETES_SERVICE_HOST");
}

bool in_our_image() { return in_container() && environment_variable("TRAINER_IN_IMAGE"); }

bool is_on_root_file_system(const std::string& path) {
  struct stat root{};
  struct stat there{};
  return ::stat("/", &root) == 0 && ::stat(path.c_str(), &there) == 0 && there.st_dev == root.st_dev;
}

bool is_lost_with_container(const std::string& folder) {
  struct statfs kind{};
  return in_our_image() &&
         (is_on_root_file_system(folder) || (::statfs(folder.c_str(), &kind) == 0 && kind.f_type == TMPFS_MAGIC));
}

}  // namespace trainer
