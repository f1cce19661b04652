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

// The CPUs that a process, or else this thread, may run on, which already reflects the container's cpuset.
CpuSet allowed_cpus(int pid = 0);

// Restricts this thread, and what it starts from now on. On false, errno has the cause.
bool pin_to(const CpuSet& cpus);

// How many threads can compute at once: the allowed CPUs, or fewer under a quota or a Slurm allocation. One of several
// `siblings` gets its part of what their parent has.
int usable_cpu_count(const Cgroup& cgroup, int siblings = 1);

// In these, `root` is the folder that stands for "/".
std::optional<CpuSet> cpus_of_node(int node, const std::string& root = "");

// `bus_id` is as NVML prints it: "00000000:3B:00.0". None if the machine places the device on no node.
std::optional<int> node_of_pci_device(std::string_view bus_id, const std::string& root = "");

// Whether Docker, Podman or Kubernetes runs this process.
bool in_container();

// Only there do we speak of volumes. Another container may be somebody's long-lived workstation.
bool in_our_image();

// Of a folder, since an overlay gives its files the device of their own layer.
bool is_on_root_file_system(const std::string& path);

// Whether a file there would be lost with the container: it is on the image's own layer, or in memory.
bool is_lost_with_container(const std::string& folder);

}  // namespace trainer
