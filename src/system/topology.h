#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "system/cgroup.h"

namespace trainer {

using CpuSet = std::set<int>;

// The kernel's list syntax: "0-3,8".
std::optional<CpuSet> parse_cpu_list(std::string_view text);
std::string format_cpu_list(const CpuSet& cpus);

// The CPUs that this thread may run on, which already reflects the container's cpuset.
CpuSet allowed_cpus();

// Restricts this thread, and what it starts from now on. On false, errno has the cause.
bool pin_to(const CpuSet& cpus);

// How many threads can compute at once: the allowed CPUs, or fewer under a quota.
int usable_cpu_count(const Cgroup& cgroup);

// In these, `root` is the folder that stands for "/".
std::optional<CpuSet> cpus_of_node(int node, const std::string& root = "");

// `bus_id` is as NVML prints it: "00000000:3B:00.0". None if the machine places the device on no node.
std::optional<int> node_of_pci_device(std::string_view bus_id, const std::string& root = "");

// Whether Docker, Podman or Kubernetes runs this process.
bool in_container();

}  // namespace trainer
