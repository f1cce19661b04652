#include "entrypoint/placement.h"

#include <algorithm>

namespace trainer::init {
namespace {

CpuSet within(CpuSet cpus, const CpuSet& allowed) {
  std::erase_if(cpus, [&](int cpu) { return !allowed.contains(cpu); });
  return cpus;
}

CpuSet require_some(const CpuSet& wanted, const CpuSet& allowed, const std::string& flag) {
  CpuSet cpus = within(wanted, allowed);
  if (cpus.empty()) {
    throw UsageError(flag + " means CPUs " + format_cpu_list(wanted) + ", but only " + format_cpu_list(allowed) +
                     " are allowed here.");
  }
  return cpus;
}

Placement next_to(const std::vector<Gpu>& gpus, const CpuSet& allowed, const std::string& root) {
  if (gpus.empty()) return {.remark = "no GPU to pin to"};
  std::set<int> nodes;
  CpuSet near;
  for (const Gpu& gpu : gpus) {
    const auto node = node_of_pci_device(gpu.bus_id, root);
    if (!node) return {.remark = "not pinned, since the GPU is on no NUMA node"};
    nodes.insert(*node);
    near.merge(cpus_of_node(*node, root).value_or(CpuSet()));
  }
  near = within(near, allowed);
  if (near.empty()) return {.remark = "not pinned, since no allowed CPU is next to the GPU"};
  return {.cpus = near, .node = nodes.size() == 1 ? std::optional(*nodes.begin()) : std::nullopt};
}

}  // namespace

Placement choose_placement(const Options& options, const CpuSet& allowed, const std::vector<Gpu>& gpus,
                           const std::string& root) {
  Placement placement;
  if (const auto node = options.numa.value) {
    const std::string flag = "--numa " + std::to_string(*node);
    const auto cpus = cpus_of_node(*node, root);
    if (!cpus) throw UsageError(flag + " names no node with CPUs on this machine. See lscpu, or use auto.");
    placement = {.cpus = require_some(*cpus, allowed, flag), .node = node};
  } else if (options.numa.automatic || options.cpus.automatic) {
    placement = next_to(gpus, allowed, root);
  }
  if (const auto& wanted = options.cpus.value) {
    placement.cpus = require_some(*wanted, allowed, "--cpus");
    placement.remark =
        placement.cpus == wanted ? "" : "the rest of " + format_cpu_list(*wanted) + " is outside the cpuset";
  }
  return placement;
}

}  // namespace trainer::init
